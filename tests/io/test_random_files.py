"""Small files in random dialects, where guessing is hardest. Each is read right or
refused, and few are refused.
"""

import csv
import io
import random
import warnings

import numpy as np

from mcfast import read_ratings, read_table

N_FILES = 400
IDS = [
    lambda k: k + 1,
    lambda k: 1000 * k,
    lambda k: f"0{k}",
    lambda k: f"User {k}",
    lambda k: f"auth0|{k}",
    lambda k: [
        "Alien",
        "Good, the Bad",
        "Se7en",
        '12" Single',
        "Dune; Part 2",
        "1984",
        "Up",
        "# 9",
        "2 3",
    ][k],
]


def spelled(rng, header, rows):
    sep = rng.choice(",,;\t| ")
    mark = rng.choice(".,") if sep in ";\t" else "."
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(
        text,
        delimiter=sep,
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
        quoting=quoting,
    )
    if header:
        if rng.random() < 0.3:
            writer.writerow(
                ["Our data"] + [""] * rng.choice([0, len(header) - 1]) * (sep != " ")
            )
        writer.writerow(header)
    for row in rows:
        gap = "NA" if sep == " " or all(cell is None for cell in row) else ""
        writer.writerow(
            gap
            if x is None
            else f"{x:g}".replace(".", mark)
            if isinstance(x, float)
            else x
            for x in row
        )
        if rng.random() < 0.1:
            writer.writerow([])
    return text.getvalue()


def value(rng, levels):
    return None if rng.random() < 0.15 else rng.randrange(1, 6 * levels) / levels


def test_ratings_are_read_right_or_refused(saved):
    refused = 0
    for seed in range(N_FILES):
        rng = random.Random(seed)
        user, item, levels = rng.choice(IDS), rng.choice(IDS), rng.choice([1, 2])
        cells = rng.sample(range(81), rng.randint(2, 12))
        rows = [(user(k // 9), item(k % 9), value(rng, levels)) for k in cells[:-1]]
        rows.append((user(cells[-1] // 9), item(cells[-1] % 9), 3.0))
        text = spelled(rng, rng.choice([None, ["User ID", "Item ID", "Rating"]]), rows)
        try:
            ratings = read_ratings(saved(text))
        except ValueError:
            refused += 1
            continue
        read = list(
            zip(
                map(str, ratings.users),
                map(str, ratings.items),
                ratings.values,
                strict=True,
            )
        )
        assert read == [(str(u), str(i), v) for u, i, v in rows if v is not None], text
        assert len(ratings) + ratings.n_dropped == len(rows), text
    assert refused < 0.02 * N_FILES


def test_tables_are_read_right_or_refused(saved):
    refused = 0
    for seed in range(N_FILES):
        rng = random.Random(seed)
        n_columns, levels, labelled = (
            rng.randint(2, 7),
            rng.choice([1, 4]),
            rng.random() < 0.5,
        )
        numbers = [
            [value(rng, levels) for _ in range(n_columns)]
            for _ in range(rng.randint(3, 9))
        ]
        numbers[rng.randrange(len(numbers))] = [2.0] * n_columns
        rows = [[f"site {k}"] * labelled + row for k, row in enumerate(numbers)]
        text = spelled(
            rng,
            rng.choice(
                [None, ["name"] * labelled + [f"Q {k}" for k in range(n_columns)]]
            ),
            rows,
        )
        try:
            with warnings.catch_warnings(action="error"):
                frame = read_table(saved(text))
        except ValueError:
            refused += 1
            continue
        assert frame.shape == np.shape(numbers), text
        np.testing.assert_array_equal(frame.to_numpy(), np.array(numbers, float), text)
    assert refused < 0.02 * N_FILES
