import numpy as np
import pytest
import scipy.sparse
from application_samples import labelled_network, network

import mcfast
from mcfast.applications import cross_validate_links, predict_links, rank_links


def shrink(matrix, threshold):
    left, values, right = np.linalg.svd(matrix)
    return (left * np.maximum(values - threshold, 0)) @ right


def test_bnnr_is_the_dense_algorithm():
    links, rows, columns = network()
    block = np.block([[rows, links], [links.T, columns]])
    low_rank = multiplier = block
    for _ in range(100):
        bounded = np.clip(
            (multiplier + block + 10 * low_rank) / (10 + (block > 0)), 0, 1
        )
        low_rank = shrink(bounded - multiplier / 10, 0.1)
        multiplier = multiplier + 10 * (low_rank - bounded)
    np.testing.assert_allclose(
        predict_links(links, rows, columns, "bnnr"), bounded[:60, 60:], atol=5e-3
    )


def test_drrs_is_the_dense_algorithm():
    links, rows, columns = network()
    block = np.block([[rows, links], [links.T, columns]])
    step = np.mean(block > 0) ** -0.5
    tau = step * np.linalg.norm(block)
    dual = np.ceil(tau / step / np.linalg.norm(block, 2)) * step * block
    for _ in range(100):
        low_rank = shrink(dual, tau)
        dual += step * (block > 0) * (block - low_rank)
    np.testing.assert_allclose(
        predict_links(links, rows, columns, "drrs"), low_rank[:60, 60:], atol=5e-3
    )


@pytest.mark.parametrize("seed", range(3))
def test_no_pair_scores_higher_once_its_row_or_column_has_no_links(seed):
    links, rows, columns = network(seed)
    scores = predict_links(links, rows, columns)
    for place in [
        *(np.s_[k, :] for k in range(0, 60, 5)),
        *(np.s_[:, k] for k in range(0, 40, 5)),
    ]:
        fewer = links.copy()
        fewer[place] = 0
        assert (
            predict_links(fewer, rows, columns)[place] <= scores[place] + 1e-7
        ).all()


def test_the_default_treats_rows_and_columns_alike():
    links, rows, columns = network()
    np.testing.assert_allclose(
        predict_links(links.T, columns, rows).T,
        predict_links(links, rows, columns),
        rtol=1e-3,
    )


def test_frames_are_matched_by_label_and_keep_theirs():
    links, rows, columns = labelled_network()
    scores = predict_links(
        links.replace(0, np.nan),
        rows.iloc[::-1].rename(str.upper),
        columns.sample(frac=1, axis=1, random_state=0),
    )
    assert scores.index.equals(links.index) and scores.columns.equals(links.columns)
    plain = predict_links(
        scipy.sparse.csr_array(links), 100 * np.tril(rows), columns.to_numpy()
    )
    np.testing.assert_allclose(scores, plain, rtol=1e-3)


@pytest.mark.parametrize("hold_out", ["links", "rows", "columns"])
def test_cross_validation_finds_the_groups_and_leaks_nothing(hold_out):
    assert cross_validate_links(*network(), hold_out=hold_out, folds=4)["auc"] > 0.75
    assert (
        cross_validate_links(
            *network(), lambda links, *_: links, hold_out=hold_out, folds=4
        )["auc"]
        == 0.5
    )


def test_a_flag_for_empty_rows_gains_only_on_all_pairs():
    def flag(links, *_):
        return np.broadcast_to(~links.any(axis=1, keepdims=True), links.shape)

    links = np.eye(30)
    links[:20, :20] += np.roll(np.eye(20), 1, axis=0)
    figures = cross_validate_links(links, method=flag, folds=3)
    assert figures["auc"] == 0.5 and figures["auc_all_pairs"] > 0.55


@pytest.mark.parametrize("per", ["row", "column", None])
def test_lists_hold_the_best_unlinked_pairs(per):
    links, rows, columns = labelled_network()
    pairs = (
        predict_links(links, rows, columns)
        .where(links == 0)
        .rename_axis(index="row", columns="column")
        .stack()
    )
    pairs = pairs.dropna().sort_values(ascending=False)
    best = pairs.groupby(per).head(3) if per else pairs.head(3)
    lists = rank_links(links, rows, columns, n=3, per=per)
    assert set(zip(lists["row"], lists["column"], strict=True)) == set(best.index)
    assert lists["rank"].tolist() == [1, 2, 3] * (len(lists) // 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a, r, c: (a.T, r, c), "transposed"),
        (lambda a, r, c: (a.to_numpy(), c.to_numpy(), r.to_numpy()), "swapped"),
        (lambda a, r, c: (a, r.iloc[1:, 1:], c), "lacks 1 .* 'drug 0'"),
        (lambda a, r, c: (np.ones(5),), "must be a matrix"),
        (
            lambda a, r, c: (a, r.rename({"drug 1": "drug 0"}), c),
            "'drug 0' is repeated",
        ),
        (lambda a, r, c: (2 * a, r, c), "holds 2"),
        (lambda a, r, c: (0 * a, r, c), "no known link"),
        (lambda a, r, c: (a, 1 - r, c), "distances"),
        (lambda a, r, c: (a, r, c.replace(1, np.inf)), "finite"),
        (lambda a, r, c: (a.reset_index(), r, c), "only numbers"),
        (lambda a, r, c: (a, r, c, "svd"), "method must be"),
        (lambda a, r, c: (scipy.sparse.eye_array(10**5),), "the limit is"),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        mcfast.applications.predict_links(*change(*labelled_network()))


def test_cross_validation_needs_enough_to_hold_out():
    with pytest.raises(ValueError, match="10 folds need as many links"):
        cross_validate_links(np.eye(3), folds=10)
