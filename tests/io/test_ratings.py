import numpy as np
import pandas as pd
import pytest

from mcfast import Ratings, read_ratings
from mcfast.io import read_pairs
from mcfast.io.ratings import read_history

ROWS = [(1, 10, 4.5), (1, 20, 3.0), (2, 10, 0.0), (3, 30, 2.5)]
BODY = "1,10,4.5\n1,20,3\n2,10,0\n3,30,2.5\n"
HEADER = "user,item,rating\n"
CLEAN = HEADER + BODY
SEMICOLONS = CLEAN.replace(",", ";")


def triples(ratings):
    return list(
        zip(
            ratings.users.tolist(),
            ratings.items.tolist(),
            ratings.values.tolist(),
            strict=True,
        )
    )


def each_line(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "no header": BODY,
    **{
        f"separator {sep!r}": CLEAN.replace(",", sep)
        for sep in ("\t", ";", "|", " ", "::")
    },
    **{
        f"separator {sep!r}, no header": BODY.replace(",", sep)
        for sep in ("\t", ";", "|", " ", "::")
    },
    "aligned": (
        "user item   rating\n   1   10  4.5\n   1   20  3\n   2   10  0\n   3   30  "
        "2.5  \n"
    ),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "bom": "\ufeff" + CLEAN,
    "bom, no header": "\ufeff" + BODY,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank rows": "\n\n" + CLEAN.replace("2,10", "\n  \n,,\n , ,\n2,10") + ",,\n\n",
    "padded": CLEAN.replace(",", " , "),
    "quoted": each_line(CLEAN, lambda line: '"' + line.replace(",", '","') + '"'),
    "quoted and padded": each_line(
        CLEAN, lambda line: '"' + line.replace(",", '" , "') + '"'
    ),
    "title": "Film ratings, spring\n\nExported by:,Ann\n" + CLEAN,
    "padded title": "Film ratings,,\nYear,2024,\n,,\n" + CLEAN,
    "comments": "# made by a script\n% version 2\n" + BODY,
    "numpy header": "# " + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "decimal comma": SEMICOLONS.replace(".", ","),
    "decimal comma, no header": BODY.replace(",", ";").replace(".", ","),
    "decimal comma, spaces": BODY.replace(",", " ").replace(".", ","),
    "quoted decimal comma": HEADER + '1,10,"4,5"\n1,20,3\n2,10,0\n3,30,"2,5"\n',
    "other names and order": "RATING, Movie ID ,User-ID\n"
    + each_line(BODY, lambda x: ",".join(x.split(",")[::-1])),
    "trailing separator": each_line(CLEAN, lambda line: line + ","),
    "trailing separator, no header": each_line(BODY, lambda line: line + ","),
    "trailing separator below the header": HEADER
    + each_line(BODY, lambda line: line + ","),
    "trailing separator once": CLEAN.replace("3\n", "3,\n"),
    "pandas index": ",user,item,rating\n0,1,10,4.5\n1,1,20,3\n2,2,10,0\n3,3,30,2.5\n",
    "R row names": (
        '"user" "item" "rating"\n"1" 1 10 4.5\n"2" 1 20 3\n"3" 2 10 0\n"4" 3 30 2.5\n'
    ),
    "ids as floats": HEADER + "1.0,10.0,4.5\n1.0,20.0,3\n2.0,10.0,0\n3.0,30.0,2.5\n",
    "numpy.savetxt": "".join(
        " ".join(f"{cell:.18e}" for cell in row) + "\n" for row in ROWS
    ),
    "underlined header": HEADER + "----,----,------\n" + BODY + "\n(4 rows affected)\n",
    "footer": CLEAN + "Source: our club,,\n",
    "a long review": "user,item,rating,review\n"
    + each_line(BODY, lambda line: f'{line},"{"word " * 30_000}"'),
    "notes": (
        'user,item,rating,note\n1,10,4.5,"a, b"\n1,20,3,"two\nlines"\n2,10,0,12" '
        "disc\n3,30,2.5,\n"
    ),
    "literal quotes": (
        'user\titem\trating\tnote\n1\t10\t4.5\t"so\n1\t20\t3\tx\n2\t10\t0\t"no" way\n'
        "3\t30\t2.5\ty\n"
    ),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_untidy_files_give_the_clean_result(saved, content):
    ratings = read_ratings(saved(content))
    assert (triples(ratings), ratings.kind, ratings.n_dropped) == (ROWS, "ratings", 0)


REFUSED = [
    ("", "the file is empty"),
    (HEADER, "no rows below the header"),
    (CLEAN + "\n4,10,five\n", "line 7: the value 'five' is not a number"),
    (CLEAN + "4,10,inf\n", "line 6: the value is infinite"),
    ("Title\n\n" + CLEAN + ",,\n,10,3\n", "line 9: the user id is empty"),
    (CLEAN + "NA,10,3\n", "line 6: the user id is empty"),
    (CLEAN + "1,20,5\n", r"line 6: the pair \(user 1, item 20\) is repeated"),
    (CLEAN + "4,10\n", "line 6 has 2 cells"),
    (CLEAN + "4\n", "line 6 has 1 cell"),
    (HEADER + "User 1,10,4\nUser 2\n", "line 3 has 1 cell"),
    (CLEAN + "4,10,3,5\n", "line 6 has 4 cells"),
    (HEADER + "7,10,4,5\n7,20,3,5\n", "line 2 has 4 cells"),
    ("1,10\n" + BODY, "line 1 has 2 cells"),
    ("1,40,five\n" + BODY, "line 1: the value 'five'"),
    (BODY + HEADER + "4,10,1\n", "line 1 above it looks like data"),
    (
        'user,item,rating,note\n1,10,4,"so\n1,20,3,x\n2,10,1,"no" way\n',
        "line 2 has a quote",
    ),
    ('user,item,rating,note\n1,10,4,"a\nb"\n1,20,x,\n', "line 4: the value 'x'"),
    ("user,item,rating,note\n1,10,4,\n,,,lost\n1,20,x,\n", "line 4: the value 'x'"),
    (
        "user;item;plays\n1;10;1.234\n1;20;12\n",
        "line 2: the value '1.234' can be read in two ways",
    ),
    (
        'user,item,plays\n1,10,7\n1,20,"1,234"\n',
        "line 3: the value '1,234' can be read in two ways",
    ),
    ("user;item;rating\n1;10;4,5\n1;20;3.5\n", "decimal mark"),
    ("who,what,liking\n" + BODY, "name them with user= and item="),
    ("user,item,liking\n" + BODY, "name it with value="),
    ("1,10,881250949\n2,10,891717742\n", "may hold values or times"),
    ("1,10,4,2\n2,10,3,1\n", "more than one column may hold the values"),
    ("0.5,1.5,2\n1,2.5,3\n", "does not look like an id"),
    (",10,4\n" + BODY[9:], "line 1 may be a header or data"),
    (",10,4\n" + BODY, "line 1: the user id is empty"),
    ("user,a,b\nann,1,\nbob,2,4\nTotal,3,4\n", "the last row, 'Total', sums up"),
    ("user,a,b,Average\nann,1,,1\nbob,2,4,3\n", "the last column, 'Average', sums up"),
    ("ann,Alien\nbob,Dune\n", "may be a header or data"),
    ((CLEAN + "Zoë,1,1\n").encode("latin-1"), "line 6 is not utf-8 text.*encoding="),
    ("user,item\n1,10\nuser,item\n2,10\n", "line 3: this repeats the header"),
    (b"ratings.csv".ljust(257, b"\0") + b"ustar\0" + CLEAN.encode(), "tar archive"),
    ("9,2,3,4,1\n6,7,8,9,1\n", "5 columns and no header"),
    ("1\n2\n", "cannot find a user and an item"),
    (b"\x1f\x8b\x08broken", "cannot be unpacked"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED)
def test_errors_name_the_file_and_the_cause(saved, content, message):
    with pytest.raises(ValueError, match=f"data.csv: .*{message}"):
        read_ratings(saved(content))


def test_options_settle_what_the_file_cannot_say(saved):
    assert (
        triples(
            read_ratings(
                saved("who,what,liking\n" + BODY), user="WHO", item=1, value="liking"
            )
        )
        == ROWS
    )
    assert (
        triples(
            read_ratings(saved("who,what,liking\n" + BODY), user=0, item=1, value=2)
        )
        == ROWS
    )
    assert triples(read_ratings(saved("9,9,9\n" + CLEAN), skip_rows=1)) == ROWS
    assert triples(read_ratings(saved(CLEAN.replace(",", "<>")), sep="<>")) == ROWS
    assert triples(read_ratings(saved(BODY), user=1, item=0)) == [
        (i, u, v) for u, i, v in ROWS
    ]
    assert read_ratings(
        saved("Zoë,1,1\n".encode("latin-1")), encoding="latin-1"
    ).users.tolist() == ["Zoë"]
    assert len(read_ratings(saved("ann,Alien\nbob,Dune\n"), header=False)) == 2
    for decimal, expected in ((",", 1234), (".", 1.234)):
        assert read_ratings(
            saved("user;item;plays\n1;10;1.234\n"), decimal=decimal
        ).values.tolist() == [expected]
    assert read_ratings(
        saved("user,item,rating,w\n1,1,4,0.5\n"), weight="w"
    ).weights.tolist() == [0.5]
    with pytest.raises(TypeError, match="delimiter"):
        read_ratings(saved(CLEAN), delimiter=",")


def test_rows_with_no_value_are_counted(saved):
    ratings = read_ratings(
        saved(CLEAN + "4,10,\n4,20,NA\n4,30,99.0\n99,10,skip\n,10,3\n"),
        missing=[99, "Skip"],
        missing_ids="drop",
    )
    assert (triples(ratings), ratings.n_dropped) == (ROWS, 5)


def test_no_value_column_means_counts(saved):
    ratings = read_ratings(saved("ann,Alien\nbob,Dune\nann,Alien\n"))
    assert (ratings.kind, sorted(triples(ratings))) == (
        "counts",
        [("ann", "Alien", 2), ("bob", "Dune", 1)],
    )


@pytest.mark.parametrize(
    "ids",
    [
        [0, -5, 7],
        [10**15, 2**63 - 1, 1],
        *(
            [odd, "7"]
            for odd in (
                "007",
                "034545104X",
                "0x1F",
                "+7",
                "-0",
                "-07",
                "7.0",
                "1e3",
                str(2**63),
                "\u0667",
            )
        ),
        ["ann", "NA", "null"],
    ],
)
def test_ids_are_integers_only_if_all_are_plain(saved, ids):
    assert (
        read_ratings(
            saved(HEADER + "".join(f"{id_},1,3\n" for id_ in ids))
        ).users.tolist()
        == ids
    )
    # The first rows suggest integers, and the last cell of the file must still be seen.
    text = (
        "rating,item,user\n"
        + "".join(f"3,{k},1\n" for k in range(300))
        + f"3,300,{ids[0]}"
    )
    assert read_ratings(saved(text)).users.tolist()[-1] == ids[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "2"], [1234.5, 2]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\xa0234,5", "\u22122"], [1234.5, -2]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1e-3", "+.5", "0.1234567890123456"], [0.001, 0.5, 0.1234567890123456]),
    ],
)
def test_spellings_of_numbers(saved, cells, expected):
    text = "user;item;value\n" + "".join(
        f"{k};1;{cell}\n" for k, cell in enumerate(cells)
    )
    assert read_ratings(saved(text)).values.tolist() == expected


def with_dates(*cells):
    return "user;item;rating;date\n" + "".join(
        f"{k};1;3;{cell}\n" for k, cell in enumerate(cells)
    )


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-02-01", "2024-03-15 18:00"),
        ("2024-02-01T00:00:00Z", "2024-03-15T20:00:00+02:00"),
        ("2024/02/01", "2024/3/15 18:00:00"),
        ("01/02/2024", "15/03/2024 18:00"),
        ("2/1/24", "3/15/24 6:00 PM"),
        ("1.2.2024", "15.3.2024 18:00"),
        ("01-Feb-2024", "March 15, 2024 18:00"),
        ("1706745600", "1710525600"),
        ("1706745600000", "1710525600000"),
        ("20240201000000", "20240315180000"),
        ("01/02/2024 01:00+01:00", "15/03/2024 18:00:00"),
        ("1. 2. 2024", "15.3.2024 18:00"),
        ("45323", "45366.75"),
    ],
)
def test_spellings_of_dates(saved, cells):
    assert read_ratings(saved(with_dates(*cells))).times.tolist() == [
        1706745600,
        1710525600,
    ]
    np.testing.assert_array_equal(
        read_ratings(saved(with_dates(*cells, ""))).times,
        [1706745600, 1710525600, np.nan],
    )


def test_unclear_dates_are_not_guessed(saved):
    path = saved(with_dates("01/01/2024", "01/02/2024"))
    with pytest.raises(ValueError, match=r"line 3.*day or month"):
        read_ratings(path)
    assert read_ratings(path, date_format="%d/%m/%Y").times[1] == 1706745600
    assert read_ratings(path, time=False).times is None
    assert read_ratings(saved(with_dates("20240201"))).times.tolist() == [1706745600]
    for bad in (
        "soon",
        "24-02-01",
        "2024-02-30",
        "12:30",
        "2024-01-01 25:00",
        "NA 12:30",
        "2024/01/01 noon",
    ):
        with pytest.raises(ValueError, match=f"line 3: the time '{bad}'"):
            read_ratings(saved(with_dates("2024/01/01 10:00", bad)))


def test_a_long_file_is_judged_by_all_of_its_rows(saved):
    users, items = np.divmod(np.random.default_rng(0).permutation(250_000), 500)
    text = pd.DataFrame({"user": users, "item": items, "rating": users % 5}).to_csv(
        index=False
    )
    ratings = read_ratings(saved(text + " \n007,1,2.5\n"))
    assert ratings.users.tolist() == [*map(str, users), "007"]
    np.testing.assert_array_equal(ratings.items, [*items, 1])
    np.testing.assert_array_equal(ratings.values, [*users % 5, 2.5])
    with pytest.raises(ValueError, match="line 250002 has 4 cells"):
        read_ratings(saved(text + "1,2,3,4\n"))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            "user,Alien,Dune\nann,5,\n007,,0\n",
            [("ann", "Alien", 5), ("007", "Dune", 0)],
        ),
        (
            "Our club\n;Alien;Dune\nann;4,5;\nbob;;1\n",
            [("ann", "Alien", 4.5), ("bob", "Dune", 1)],
        ),
        ("user,20,10\n7,5,\n8,,1\n", [(7, 20, 5), (8, 10, 1)]),
        (
            "Dune,Alien,User\n,5,ann\n1,,bob\n",
            [("ann", "Alien", 5), ("bob", "Dune", 1)],
        ),
        (",0,1\n0,5,\n1,,1\n", [(0, 0, 5), (1, 1, 1)]),
    ],
)
def test_wide_files_are_recognised(saved, content, expected):
    assert triples(read_ratings(saved(content))) == expected


def test_wide_files_on_request(saved):
    with pytest.warns(UserWarning, match="'note' holds text"):
        assert (
            len(read_ratings(saved("user,a,note\nann,1,new\nbob,2,old\n"), wide=True))
            == 2
        )
    assert triples(read_ratings(saved("1,99,3\n99,5,99\n"), wide=True, missing=99)) == [
        (0, 0, 1),
        (0, 2, 3),
        (1, 1, 5),
    ]
    with pytest.raises(
        ValueError, match="line 3: in column 'b', the value 9 is outside"
    ):
        read_ratings(saved("user,a,b,c\nann,1,2,3\nbob,,9,\n"), scale=(1, 5))
    with pytest.raises(ValueError, match="line 3: the row's label 'ann' is repeated"):
        read_ratings(saved("user,a,b\nann,1,\nann,,2\n"), wide=True)


def test_ids_take_the_type_of_known_ones(saved):
    known = Ratings(["007", "7"], [10, 20], [1, 2])
    pairs = read_pairs(
        saved("user,item,note\n7,010,x\n7,20.0,x\n7,20.0,x\n8,new,x\n"), like=known
    )
    assert pairs.to_numpy().tolist() == [["7", 10], ["7", 20], ["7", 20], ["8", "new"]]
    assert triples(read_ratings(saved("7,010,3\n"), like=known)) == [("7", 10, 3)]
    with pytest.raises(ValueError, match="line 2: the item id is empty"):
        read_pairs(saved("1,2\n1,\n"))


def test_a_zero_does_not_hide_the_unit_of_the_times(saved):
    assert read_ratings(saved(with_dates("0", "1706745600000"))).times.tolist() == [
        0,
        1706745600,
    ]


def test_a_position_tells_columns_of_one_name_apart(saved):
    path = saved("user,item,rating,rating\n1,1,3,4\n")
    assert read_ratings(path, value=3).values.tolist() == [4]
    with pytest.raises(ValueError, match="neither the name nor the position"):
        read_ratings(path, value=True)


@pytest.mark.parametrize(
    "body",
    [
        "coordinate real general\n1 2 2\n1 1 3\n1 2 99\n",
        "array real general\n1 2\n3\n99\n",
    ],
)
def test_codes_for_no_value_apply_to_matrix_market(saved, body):
    assert triples(
        read_ratings(saved("%%MatrixMarket matrix " + body), missing=99)
    ) == [(0, 0, 3)]


def test_ids_take_the_type_of_known_dates_and_floats(saved):
    known = Ratings(pd.to_datetime(["2024-01-31", "2024-02-01"]), [0.5, 1.5], [1, 2])
    pairs = read_pairs(
        saved("user,item\n2024-02-01,0.5\n2024-01-31 00:00:00,other\n"), like=known
    )
    assert known.user_index.look_up(pairs["user"]).tolist() == [1, 0]
    assert known.item_index.look_up(pairs["item"]).tolist() == [0, -1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"header": 0}, "True or False"),
        ({"sep": '"'}, "cannot be a separator"),
        ({"encoding": "klingon"}, "not the name of a text encoding"),
        ({"member": "a.csv"}, "not a zip archive"),
        ({"wide": True, "user": 0}, "a wide table has no user"),
    ],
)
def test_bad_options_are_named(saved, options, message):
    with pytest.raises(ValueError, match=message):
        read_ratings(saved(CLEAN), **options)


@pytest.mark.parametrize(
    ("sep", "cells", "missing", "kept"),
    [
        (";", "1 1.000 2,5 1000", "1.000", [1, 2.5]),
        (";", "1 1.000 2", "1.000", [1, 2]),
        ("\t", "1 1,000 2.5 1000.0", "1,000", [1, 2.5]),
        (";", "1.125 1,125 2,5", 1.125, [1125, 2.5]),
        (";", "1 -9,90 2,5", "-9.9", [1, 2.5]),
        ("\t", "1 -9.90 2.5", "-9,9", [1, 2.5]),
        (",", "1 99.0 skip 2", ["99", "Skip"], [1, 2]),
    ],
)
def test_a_missing_code_drops_its_own_value_and_no_other(
    saved, sep, cells, missing, kept
):
    rows = [
        ("user", "item", "rating"),
        *((str(k), "7", cell) for k, cell in enumerate(cells.split())),
    ]
    path = saved("\n".join(map(sep.join, rows)))
    assert read_ratings(path, missing=missing).values.tolist() == kept


def test_the_total_under_a_history_is_no_item(saved):
    with pytest.raises(ValueError, match="'Total', sums up"):
        read_history(
            saved("item,rating\nAlien,4\nDune,3\nTotal,7\n"), None, of_counts=False
        )
