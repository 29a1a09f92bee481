"""Tables as statistical offices and archives publish them, with titles, several labels,
years and notes.
"""

import numpy as np
import pytest

from mcfast import read_ratings, read_table

YEARS = [str(year) for year in range(2008, 2016)]
LANDS = ["France", "Peru", "New Zealand", "Chad", "Fiji", "Korea", "Sierra Leone"]
NUMBERS = np.arange(len(LANDS) * len(YEARS)).reshape(len(LANDS), -1) / 8
# A year and a last row with nothing in them.
NUMBERS[::2, 1] = NUMBERS[:, 0] = NUMBERS[-1] = np.nan


def export(
    above="",
    below="",
    labels=("Name", "Code"),
    years=YEARS,
    sep=",",
    gap="",
    quote="",
    end="\n",
):
    rows = [[*labels, *years]]
    for land, numbers in zip(LANDS, NUMBERS, strict=True):
        cells = [
            gap if np.isnan(x) else str(x).replace(".", "," if sep == ";" else ".")
            for x in numbers
        ]
        rows.append(
            [land, land[:2].upper(), "GDP (current US$)", "NY.GDP"][: len(labels)]
            + cells
        )
    return (
        above
        + "".join(sep.join(quote + cell + quote for cell in row) + end for row in rows)
        + below
    )


PADDING = "," * 9 + "\n"
EXPORTS = {
    "years after two labels": export(),
    "falling years": export(years=YEARS[::-1]),
    "every fifth year": export(years=[str(year) for year in range(1980, 2020, 5)]),
    "numbered columns": export(labels=("Land", "Short"), years=list("12345678")),
    "years after unusual labels": export(labels=("Land", "Kürzel")),
    "a title as wide as the table": export(",".join("abcdefghij") + "\n\n"),
    "quarters": export(years=[f"{2020 + k // 4}Q{k % 4 + 1}" for k in range(8)]),
    "titles of two cells": export(
        '\ufeff"Data Source","Indicators",\r\n\r\n"Last Updated '
        'Date","2024-05-02",\r\n\r\n',
        labels=("Country Name", "Country Code", "Indicator Name", "Indicator Code"),
        quote='"',
        end=",\r\n",
    ),
    "padded titles": export(
        "Table 3,Output,2015,,,,,,,\nUnit,tonnes,,,,,,,,\n"
        + PADDING
        + ",,Year,,,,,,,\n"
    ),
    "padded footer": export(below="\nUpdated: 01/01/2024" + PADDING),
    "footer under empty rows": export(
        below=PADDING * 3 + "Data from a database" + PADDING + "x" + PADDING, gap=".."
    ),
    "source with no gap": export(below="Source:,the office,,,,,,,,\n"),
    "note of several lines": export(
        below='\n"Figures are rounded,\nand provisional:\n1,2,3"\n'
    ),
    "legend": export(below="\nSpecial value\n:,not available\n", gap=":"),
    "end marker": export(below="!table_end\n"),
    "semicolons": export(
        "Tabelle 12411\nBevölkerung;;\n",
        "______\n© Das Amt, 2024\n",
        ("", ""),
        sep=";",
        gap="...",
    ),
    "tabs": export(labels=("freq,unit,geo\\TIME_PERIOD",), sep=" \t", gap=":"),
    "series matrix": export(
        '!Series_title\t"A study"\n' * 40
        + "!Sample_title"
        + '\t"liver"' * 8
        + "\n!series_matrix_table_begin\n",
        "!series_matrix_table_end\n",
        ("ID_REF",),
        [f"GSM{k}" for k in range(8)],
        sep="\t",
    ),
    "underlined header": export().replace(
        "2015\n", "2015\n,," + ",".join("-" * 8) + "\n"
    ),
}


@pytest.mark.parametrize("content", EXPORTS.values(), ids=EXPORTS)
def test_an_export_gives_its_table(saved, content):
    table = read_table(saved(content))
    assert table.index.tolist() == LANDS
    assert all(name in content for name in table.columns)
    np.testing.assert_array_equal(table.select_dtypes(float), NUMBERS)


def test_years_under_a_row_of_groups(saved):
    table = read_table(
        saved(
            "land,men,men,women,women\n,2020,2021,2020,2021\nFrance,1,2,3,4\n"
            "Peru,5,6,7,\n"
        )
    )
    assert table["women", "2020"].to_dict() == {"France": 3, "Peru": 7}


def test_years_are_items_too(saved):
    with pytest.warns(UserWarning, match="'Code' holds text"):
        ratings = read_ratings(saved(EXPORTS["padded footer"]))
    assert (ratings.item_ids.tolist(), len(ratings)) == (
        list(map(int, YEARS)),
        np.isfinite(NUMBERS).sum(),
    )


def test_rows_of_years_are_data(saved):
    assert (
        len(read_table(saved("Ada,f,1815,1852\nAlan,m,1912,1954\nEmmy,f,1882,1935\n")))
        == 3
    )


def test_a_footer_that_passes_for_data_is_left_out_on_request(saved):
    path = saved(export(below="\nRevised,in,2024\nby us\n"))
    with pytest.raises(ValueError, match=r"line 10 has 3 cells.*skip_footer="):
        read_table(path)
    assert read_table(path, skip_footer=2).index.tolist() == LANDS
    for label, options in (
        ("East Timor", {}),
        ("Papua New Guinea", {"skip_footer": 0}),
    ):
        assert (
            read_table(saved(export(below=f"\n{label}{PADDING}")), **options).index[-1]
            == label
        )


def test_a_usual_heading_shows_a_header_of_any_numbers(saved):
    assert read_table(saved("Country,Code,2019\nPeru,PE,1900\nChad,TD,2010\n"))[
        "2019"
    ].tolist() == [1900, 2010]
