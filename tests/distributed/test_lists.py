import dask.dataframe as dd
import pandas as pd
import pytest
from samples import play_frame, star_frame

import mcfast

STARS = star_frame()
NAMED = STARS.assign(user=STARS.user.astype(str), item=STARS.item.map("{:03}".format))


def in_order(lists):
    return lists.astype({"user": object, "item": object}).sort_values(
        ["user", "rank"], ignore_index=True
    )


def without_ratings(model, folder):
    model.save(folder / "model", keep_ratings=False)
    return mcfast.load(folder / "model")


@pytest.mark.parametrize(("frame", "n"), [(STARS, 5), (NAMED, 50)])
def test_lists_are_those_of_one_machine(client, tmp_path, frame, n):
    model = mcfast.fit(frame, "als")
    lists = mcfast.distributed.recommend(
        without_ratings(model, tmp_path), dd.from_pandas(frame, 5), n=n
    )
    assert isinstance(lists, dd.DataFrame) and lists.npartitions == 5
    computed = client.compute(lists).result()
    assert computed.dtypes.equals(lists.dtypes)
    pd.testing.assert_frame_equal(in_order(computed), in_order(model.recommend(n=n)))


def test_ids_in_files_take_the_models_type(tmp_path):
    model = mcfast.fit(NAMED, "als")
    NAMED[:999].to_csv(tmp_path / "0.csv", index=False)
    NAMED[999:].to_csv(tmp_path / "1.csv", index=False)
    lists = mcfast.distributed.recommend(
        without_ratings(model, tmp_path), tmp_path / "*.csv"
    ).compute()
    pd.testing.assert_frame_equal(in_order(lists), in_order(model.recommend()))
    with pytest.raises(ValueError, match="these ids are text"):
        mcfast.distributed.recommend(model, dd.from_pandas(STARS, 2)).compute()


def test_newer_ratings_and_the_models_own_are_both_left_out():
    model = mcfast.fit(STARS, "als")
    best = model.recommend([3, 999], n=6)
    newer = pd.DataFrame(
        {
            "user": [3, 999, 999],
            "item": [*best.item[best["rank"] == 1], 12345],
            "rating": 4,
        }
    )
    lists = mcfast.distributed.recommend(model, dd.from_pandas(newer, 3), n=5).compute()
    assert in_order(lists).item.tolist() == best.item[best["rank"] > 1].tolist()


def test_a_count_of_zero_is_not_seen(tmp_path):
    plays = play_frame()
    plays.loc[(plays.index % 3 == 0) | (plays.user == 7), "plays"] = 0
    model = mcfast.fit(plays, "implicitals", rank=4)
    lists = mcfast.distributed.recommend(
        without_ratings(model, tmp_path), dd.from_pandas(plays, 3)
    ).compute()
    pd.testing.assert_frame_equal(in_order(lists), in_order(model.recommend()))
