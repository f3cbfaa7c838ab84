import csv
import io
import json
import random
import re
from collections import Counter
from decimal import Decimal

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from interceptors.digests.dense import data_form
from interceptors.digests.source import Frame, Source
from interceptors.formats.data import read_data
from interceptors.wire.tool_names import ToolNames
from tests.support.chat import ERROR_LINE, WRAPPER, envelope
from tests.support.corpus import verdict_on
from tests.support.dense import read_table, unquoted
from tests.support.digest import digest_of, noise, shown_text
from tests.support.samples import PAIRS, WORDS, orders, prose

ORDERS = orders(40)
PRETTY = json.dumps(ORDERS, indent=4)
SAVED = (
    "\n\n(Only the first 30000 characters are shown here. The full output has been saved to /tmp/out/a1.json)"
)


def form(text, room=10**7):
    source = Source(text)
    return data_form.fitted(read_data(text), source, Frame("art_0123456789abcdef", ToolNames(), room))


def numbered(text, mark):
    return "\n".join(f"{number:6}{mark}{line}" for number, line in enumerate(text.split("\n"), 1))


@pytest.mark.parametrize(
    "result",
    [
        PRETTY,
        json.dumps(ORDERS),
        json.dumps({"total": 40, "orders": ORDERS}),
        "\n".join(map(json.dumps, ORDERS)),
        "\n".join(json.dumps(order, indent=2) for order in ORDERS),
        envelope(PRETTY, 0),
        json.dumps({"type": "text", "text": PRETTY}),
        json.dumps({"result": json.dumps({"type": "text", "text": PRETTY})}),
        json.dumps({"result": PRETTY, "structuredContent": ORDERS}),
        WRAPPER + json.dumps({"result": PRETTY}) + "\n</untrusted_tool_result>",
        f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n\r\n{PRETTY}",
        f"Found 40 orders: {json.dumps(ORDERS)}\nNo more pages.",
        "\ufeff" + PRETTY.replace("\n", "\r\n"),
        str({"orders": ORDERS, "next": None}),
        f"meta=None content=[TextContent(type='text', text={PRETTY!r})] isError=False",
        numbered(PRETTY, "→"),
        numbered(PRETTY, "|"),
        yaml.safe_dump({"data": ORDERS}, sort_keys=False, indent=8),
    ],
    ids=lambda result: str(len(result)),
)
def test_every_record_is_shown_however_the_data_is_packed(result):
    verdict = verdict_on(result, "list_orders", request="E-mail the customers of these orders.")
    table = read_table(shown_text(verdict))
    assert verdict.handler == "data"
    for row, order in zip(table.rows.values(), ORDERS, strict=True):
        billing = order["billing"]
        got = [unquoted(row[name]) for name in ("id", "total", "billing.email", "billing.zip", "status")]
        assert got == [str(order["id"]), order["total"], billing["email"], billing["zip"], "completed"]
    assert verdict.shown.count("completed") == 1


def test_nested_records_stand_in_their_row():
    table = read_table(form(PRETTY).text)
    items = [f"({item['sku']}, {item['count']})" for item in ORDERS[2]["items"]]
    assert [table.rows[row]["items[(sku, count)]"] for row in (1, 3)] == ["[]", f"[{', '.join(items)}]"]


def test_python_values_stay_as_python_wrote_them():
    rows = [{"at": None, "sum": Decimal(f"{n}.50"), "pair": (n, True), "name": f"O'{n}"} for n in range(30)]
    row = read_table(form(str(rows)).text).rows[8]
    assert row == {"at": "None", "sum": "Decimal('7.50')", "pair": "[7, True]", "name": "O'7"}


@pytest.mark.parametrize("seed", range(40))
def test_data_cut_anywhere_shows_only_true_values_and_says_that_it_was_cut(seed):
    dice = random.Random(seed)
    whole = dice.choice([json.dumps({"type": "text", "text": PRETTY}), PRETTY, json.dumps(ORDERS * 2)])
    verdict = verdict_on(whole[: dice.randrange(22_000, 26_000)] + SAVED, "list_orders")
    table = read_table(verdict.shown)
    assert SAVED.strip() in verdict.shown
    assert "had been cut" in verdict.shown
    assert "intact" not in verdict.shown
    assert table.count >= 20
    for row, order in zip(table.rows.values(), ORDERS * 2, strict=False):
        assert row["id"] in (str(order["id"]), "")
        assert row["billing.email"].removesuffix("…[cut off]") in order["billing"]["email"]
    assert all(row["billing.email"].endswith(".com") for row in list(table.rows.values())[:-1])


@pytest.mark.parametrize(
    "mark", ["…900 tokens truncated…", "\n\n... [OUTPUT TRUNCATED - 3,600 chars omitted] ...\n\n"]
)
@pytest.mark.parametrize("whole", [PRETTY, json.dumps(ORDERS)], ids=len)
def test_a_cut_in_the_middle_never_joins_two_records(whole, mark):
    first, second = (whole.index(ORDERS[at]["billing"]["email"]) + 3 for at in (15, 20))
    digest, handler = digest_of(whole[:first] + mark + whole[second:], 0)
    assert handler == "data"
    assert all(order["billing"]["email"] in digest for order in ORDERS[:15] + ORDERS[21:])
    [line] = [line for line in digest.split("\n") if line.startswith(str(ORDERS[15]["id"]))]
    assert ORDERS[20]["note"] not in line


def test_quotes_that_a_server_forgot_to_escape_do_not_end_a_value():
    text = PRETTY.replace('"note": "', '"note": "<b class="x">')
    assert unquoted(read_table(form(text).text).rows[40]["note"]) == '<b class="x">' + ORDERS[39]["note"]


@pytest.mark.parametrize(
    "text",
    [PRETTY.replace('"total":', '"total" 5'), '[{"a": ' * 9000, '{"a": [1, 2}\n' * 3000],
    ids=["no colons", "deep", "wrong brackets"],
)
def test_malformed_data_gets_a_logs_digest(text):
    digest, handler = digest_of(f"{text}\n{ERROR_LINE}", 1)
    assert handler == "general"
    assert ERROR_LINE in digest


def test_columns_go_before_rows_and_the_request_chooses_them():
    many = orders(300)
    digest, _ = digest_of(json.dumps(many), 0, request="Which zip codes do we ship to?")
    table = read_table(digest)
    assert [row["billing.zip"] for row in table.rows.values()] == [order["billing"]["zip"] for order in many]
    assert "note" in table.omitted_columns
    assert 18_000 < len(digest) <= 24_000
    assert re.search(r'artifact_read\(id="art_\w+", start_line=1, end_line=300, fields=\[', digest)


def test_when_rows_go_the_rare_and_the_named_stay():
    many = orders(3000)
    for at in range(1100, 2900, 60):
        many[at]["status"] = "refunded"
    many[1777]["items"] = [{"sku": "kelp", "count": 5000}]
    digest, _ = digest_of(json.dumps(many), 0, request=f"What did {many[2222]['billing']['email']} buy?")
    table = read_table(digest)
    assert all(table.rows[at + 1]["status"] == "refunded" for at in range(1100, 2900, 60))
    assert {1, 1778, 2223, 3000} <= set(table.rows)


def test_the_start_of_each_long_text_fills_the_room_that_is_left():
    issues = [{"number": n, "title": a + b, "body": prose(3, n)} for n, (a, b) in enumerate(PAIRS[:60])]
    digest, _ = digest_of(json.dumps(issues), 0)
    for row, issue in zip(read_table(digest).rows.values(), issues, strict=True):
        start, more = re.fullmatch(r"(.{200,})…\[\+(\d+) chars\]", row["body"]).groups()
        assert json.dumps(issue["body"])[: -int(more)] == start


def test_a_tree_keeps_its_levels():
    files = [{"name": f"{word}.py", "type": "file"} for word in WORDS]
    tree = [{"name": word, "type": "folder", "children": files} for word in WORDS]
    assert "\nbasin|type=folder\n  anchor.py\n  basin.py\n" in form(json.dumps(tree)).text


def test_a_sheets_formats_do_not_bury_its_values():
    def cell(text, bold):
        return {"value": text, "format": {f"side{n}": {"width": 1 + bold} for n in range(20)}}

    grid = [{"values": [cell(f"{a}-{b}", a == "anchor") for b in WORDS[:3]]} for a in WORDS]
    assert "\n[(basin-anchor, B), (basin-basin, B), (basin-cable, B)]\n" in form(json.dumps(grid)).text


def test_a_sheets_first_row_names_its_columns():
    values = [["Site", "Depth"], *([a + b, f"{n:04}"] for n, (a, b) in enumerate(PAIRS))]
    table = read_table(form(json.dumps({"range": "A1:B485", "values": values})).text)
    assert (table.count, table.rows[2]) == (484, {"Site": "anchorbasin", "Depth": "0001"})


def test_a_column_of_markup_becomes_its_text_and_says_so():
    tags = '<span class="price amount"><bdi><span class="currency symbol">&#36;</span>{}</bdi></span>'
    digest, _ = digest_of(json.dumps([{"id": n, "html": tags.format(n)} for n in range(300)]), 0)
    assert "but the HTML tags" in digest
    assert read_table(digest).rows[8] == {"id": "7", "html(text only)": "$7"}


def test_an_error_in_the_text_beside_the_data_is_kept():
    lines = noise(300)
    lines[222] = ERROR_LINE
    digest, handler = digest_of("\n".join([json.dumps(orders(300)), *lines]), 0)
    assert (handler, ERROR_LINE in digest) == ("data", True)


def test_very_many_tables_still_fit():
    value = {word: {"size": n, word: orders(4, n)} for n, word in enumerate(a + b for a, b in PAIRS)}
    digest, handler = digest_of(json.dumps(value), 0)
    assert (handler, len(digest) <= 24_000) == ("data", True)


ROWS = [["site", "zip", "amount", "state"]] + [
    [f"{a} {b}", f"{n * 37:05}", f"{n * 997:,}", "shut" if n == 300 else "open"]
    for n, (a, b) in enumerate(PAIRS)
]


def delimited(rows, delimiter=",", ending="\n"):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator=ending).writerows(rows)
    return text.getvalue()


def padded(row, between):
    return between.join(f"{cell:18}" for cell in row)


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        (delimited(ROWS), ","),
        ("\ufeff" + delimited(ROWS, ";", "\r\n"), ";"),
        (delimited(ROWS, "\t"), "|"),
        (delimited([["Sites in 2025", "", "", ""], [], *ROWS[:99], [], *ROWS[99:]]), ","),
        (numbered(delimited(ROWS).strip(), "|"), ","),
        (
            "\n".join(
                [padded(ROWS[0], " | "), "-----+-----", *(padded(r, " | ") for r in ROWS[1:]), "(484 rows)"]
            ),
            "|",
        ),
        ("\n".join(f"| {padded(row, ' | ')} |" for row in [ROWS[0], ["---"] * 4, *ROWS[1:]]), "|"),
        ("\n".join(padded(row, "  ") for row in ROWS), "|"),
    ],
    ids=["csv", "excel", "tsv", "title", "numbered", "psql", "markdown", "aligned"],
)
def test_a_printed_table_keeps_every_value_as_it_was_written(text, separator):
    table = read_table(form(text).text, separator)
    got = [[row[name].strip('"') for name in ROWS[0]] for row in table.rows.values()]
    assert got == ROWS[1:]


def test_a_line_that_is_no_row_is_shown_in_its_place_and_not_counted():
    lines = delimited(ROWS + ROWS[1:] * 3).split("\n")
    lines.insert(1500, "broken,1")
    digest = form("\n".join(lines), 6000).text
    assert read_table(digest, ",").count == 4 * 484
    assert "[Not a row of this table:] broken,1" in digest


@pytest.mark.parametrize(
    "values",
    [["5{}", '"{},063"'], ["026{}", "12{}"], ["5{}", "{}.063"], ["{}e3", "{}"], ["{}", "about {}"]],
    ids=lambda values: values[1],
)
def test_no_range_is_given_where_a_value_could_be_read_in_two_ways(values):
    rows = [f"{a}{b},{values[n % 2].format(n % 90 + 10)}" for n, (a, b) in enumerate(PAIRS * 3)]
    assert "amount" not in read_table(form("\n".join(["site,amount", *rows]), 3000).text, ",").summaries


TEXTS = st.text(st.sampled_from('ab |,="\\\n[é0'), max_size=6) | st.sampled_from(
    ["007", "1,200", "null", "12"]
)
VALUES = TEXTS | st.integers(-(10**25), 10**25) | st.none() | st.booleans()
ABSENT = object()


@st.composite
def records(draw):
    """Columns that are constant, nearly so, sparse, equal to another, numbers, or anything."""
    count, dice = draw(st.integers(30, 200)), draw(st.randoms(use_true_random=True))
    dice.seed(draw(st.integers(0, 999)))
    columns = {"id": [f"r{n}" for n in range(count)]}
    for number in range(draw(st.integers(1, 8))):
        pool = draw(st.lists(VALUES, min_size=1, max_size=4))
        columns[f"c{number}"] = draw(
            st.sampled_from(
                [
                    dice.choices(pool, k=count),
                    dice.choices(pool, [50, 1, 1, 1][: len(pool)], k=count),
                    dice.choices([ABSENT, pool[0]], [9, 1], k=count),
                    [dice.randrange(-(10**20), 10**20) for _ in range(count)],
                    list(columns.values())[-1],
                ]
            )
        )
    return [
        {name: cells[n] for name, cells in columns.items() if cells[n] is not ABSENT} for n in range(count)
    ]


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


@settings(max_examples=120)
@given(
    records(),
    st.sampled_from([json.dumps, lambda rows: "\n".join(map(json.dumps, rows))]),
    st.integers(2500, 9000),
)
def test_every_value_count_and_range_is_true(rows, write, room):
    digest = form(write(rows), room)
    table = read_table(digest.text)
    assert len(digest.text) <= room
    assert table.count == len(rows)
    assert digest.complete == (len(table.rows) == len(rows) and not table.omitted_columns)
    for number, row in table.rows.items():
        kept = {name: value for name, value in rows[number - 1].items() if name not in table.omitted_columns}
        assert {name: unquoted(cell) for name, cell in row.items() if cell} == {
            name: as_text(value) for name, value in kept.items()
        }
    for name, summary in table.summaries.items():
        values = [row[name] for row in rows if name in row]
        if ends := re.fullmatch(r"(-?\d+) to (-?\d+)", summary):
            assert [min(values), max(values)] == [int(end) for end in ends.groups()]
        else:
            counts = Counter()
            for value, count in re.findall(r"(.+?) ×(\d+)(?:, |$)", summary):
                counts[unquoted(value)] += int(count)
            assert counts == Counter(map(as_text, values))


@settings(max_examples=60)
@given(st.integers(0, 10**6), st.integers(20, 400), st.sampled_from(",;\t"), st.integers(2500, 9000))
def test_every_count_and_range_of_a_delimited_table_is_true(seed, count, delimiter, room):
    dice = random.Random(seed)
    rows = [
        [
            f"s{n}",
            f"{dice.uniform(-99, 9999):.2f}",
            dice.choice(WORDS[:3]),
            f"{dice.choice(WORDS)}{delimiter} x",
        ]
        for n in range(count)
    ]
    text = delimited([["site", "depth", "kind", "note"], *rows], delimiter)
    table = read_table(form(text, room).text, delimiter.replace("\t", "|"))
    depths = sorted((row[1] for row in rows), key=Decimal)
    kinds = ", ".join(f"{kind} ×{n}" for kind, n in Counter(row[2] for row in rows).most_common())
    assert table.count == count
    assert all(row["site"] == f"s{number - 1}" for number, row in table.rows.items())
    assert table.summaries.get("depth") in (None, f"{depths[0]} to {depths[-1]}")
    assert table.summaries.get("kind") in (None, kinds)


def test_decimal_commas_do_not_part_the_cells_of_a_table_with_semicolons():
    text = "Kunde;Betrag;Steuer\n" + "".join(f"{a}{b};{n},50;19,00\n" for n, (a, b) in enumerate(PAIRS))
    assert read_table(form(text).text, ";").rows[2] == {
        "Kunde": "anchorbasin",
        "Betrag": "1,50",
        "Steuer": "19,00",
    }


@pytest.mark.parametrize(
    "write", [str, lambda rows: "\n".join(map("|".join, rows))], ids=["tuples", "sqlite"]
)
def test_a_first_record_is_not_taken_for_a_header(write):
    rows = [("root", "owner", "locked"), *((a + b, "member", "active") for a, b in PAIRS)]
    assert read_table(form(write(rows)).text).count == 485


def test_tables_that_follow_each_other_stay_apart():
    def printed(*header):
        return "\n".join([padded(header, "|"), "----+----", *(padded(row, "|") for row in ROWS[1:41]), ""])

    digest = form("\n".join([printed(*"abcd"), printed(*"efgh")])).text
    assert re.findall(r"\[\d+ rows\]|(?m:^[ae]\|.*)", digest) == ["[40 rows]", "a|b|c", "[40 rows]", "e|f|g"]


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(f"| {' | '.join(row)} |" for row in [ROWS[0], ["---"] * 4, ["--"] * 4, *ROWS[2:]]),
        "\n".join(map("\t".join, [ROWS[0], ['"24 inch', *"123"], *ROWS[2:-1], ['27"', *"456"]])),
        delimited(ROWS) + "Still running, pid 4411, use poll, or wait",
    ],
    ids=["dashes", "inches", "a status line"],
)
def test_odd_rows_and_lines_do_not_spoil_the_count(text):
    assert "\n[484 rows]\n" in form(text).text


def test_an_error_in_a_column_that_does_not_fit_is_shown():
    jobs = [{"job": f"job-{n}", "seconds": n % 9, "summary": prose(1, n)} for n in range(400)]
    jobs[333]["summary"] = "The run ended with ERROR: the database refused the connection."
    assert jobs[333]["summary"] in digest_of(json.dumps(jobs), 0)[0]


@pytest.mark.parametrize("extra", ["  # Do not delete.", "\n  queue: !Ref Jobs"])
def test_yaml_with_more_than_values_is_left_as_it_is(extra):
    text = "".join(f"- name: {a}-{b}\n  namespace: production{extra * (a == b)}\n" for a, b in PAIRS[:99])
    assert verdict_on(text, "get_config").shown is None


def test_a_value_that_quotes_a_cut_is_none():
    many = orders(40)
    many[2]["note"], many[-1]["truncated"] = "It printed ... [120 lines truncated] ... and died.", True
    digest, _ = digest_of(json.dumps(many, indent=1), 0)
    assert ("intact" in digest, read_table(digest).count) == (True, 40)


def test_a_column_may_equal_one_that_is_gathered_into_a_set():
    dice = random.Random(1)
    styles = [{f"style_{k}": f"{WORDS[k]}-{n}" for k in range(13)} for n in range(3)]

    def cell(name):
        style = dice.choice(styles)
        return {"at": name, "value": dice.randrange(10**9), **style, "copy": style["style_0"]}

    sheet = json.dumps([{"row": n, "cells": [cell(f"{c}{n}") for c in "ABC"]} for n in range(300)])
    whole, cut = form(sheet).text, form(sheet, 6000).text
    assert "(set)" in whole
    assert re.search(r"copy = \S*style_0", whole)
    assert "A0" in cut
    assert len(cut) <= 6000
