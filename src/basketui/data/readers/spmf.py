"""Reads SPMF's sequence files: one sequence per line, with -1 after each element and -2 at the end."""

import re

import polars as pl

from basketui.data.table import SOURCE_ROW, SourceFile, SourceTable
from basketui.errors import InputError
from basketui.options.reading import ReadOptions

COMMENT_PREFIXES = ("#", "%", "@")
UTILITY_SIGNATURE = re.compile(rb"\A(\d+ )*\d+:[\d.]+:([\d.]+ )*[\d.]+\s*\n(\d+ )+\d+:")
_SAMPLE_BYTES = 1 << 14


def refuse_utility_file(file: SourceFile, *_: object) -> SourceTable:
    raise InputError(f"{file.name} has utilities after each basket's items. Cut each line at its first colon.")


def is_sequence_file(file: SourceFile, options: ReadOptions) -> bool:
    """Both ends of the file are sampled, because a long list of item names can come first."""
    if options.layout:
        return options.layout == "spmf"
    sample = (file.read_head(_SAMPLE_BYTES) + b"\n" + file.read_tail(_SAMPLE_BYTES)).decode(errors="ignore")
    lines = [line.split() for line in sample.splitlines()]
    lines = [tokens for tokens in lines if tokens and not tokens[0].startswith(COMMENT_PREFIXES)]
    sequences = [tokens for tokens in lines if tokens[-1] == "-2"]
    return len(sequences) >= len(lines) / 2 and any("-1" in tokens for tokens in sequences)


def read_sequence_file(file: SourceFile, *_: object) -> SourceTable:
    """Return the raw lines. The spmf layout parses them with `parse_elements`."""
    lines = pl.scan_lines(file.content, glob=False)
    line_count = lines.select(pl.len()).collect().item()
    return SourceTable(file.name, "spmf", lines, ["line"], line_count, "line", reader_options={"layout": "spmf"})


def parse_elements(lines: pl.Series, table: SourceTable) -> pl.DataFrame:
    """Return the `sequence`, `time`, `items` and `SOURCE_ROW` of each element. An empty sequence gets an empty one.

    The time of an element is its position, unless it starts with a timestamp such as <12>.
    """

    def refuse_rows(rows: pl.DataFrame, problem: str) -> None:
        if rows.height:
            location = table.format_location(rows[SOURCE_ROW][0])
            raise InputError(f'{table.name}, {location} {problem}. Write it as in "1 2 -1 3 -1 -2".')

    token = pl.col("token")
    is_timestamp = token.str.starts_with("<")
    starts_line = pl.col(SOURCE_ROW).ne_missing(pl.col(SOURCE_ROW).shift())
    sequences = lines.to_frame("line").with_row_index(SOURCE_ROW)
    sequences = sequences.filter(pl.col("line").str.contains(f"^[^{''.join(COMMENT_PREFIXES)}]"))
    token_lists = pl.col("line").str.replace_all("\t", " ", literal=True).str.split(" ")
    tokens = sequences.select(SOURCE_ROW, token=token_lists).explode("token").filter(token != "")
    refuse_rows(tokens.filter(token.shift() == "-2", ~starts_line), "continues after -2")
    tokens = tokens.with_columns(element=(starts_line | (token.shift() == "-1")).cum_sum().set_sorted())
    tokens = tokens.filter(token != "-1", token != "-2")
    refuse_rows(tokens.filter(token.str.starts_with("-")), "has a negative item")
    items = tokens.filter(~is_timestamp)
    elements = items.group_by("element", maintain_order=True).agg(pl.col(SOURCE_ROW).first(), items=token)
    if (timestamps := tokens.filter(is_timestamp)).height:
        time = token.first().str.strip_chars("<>").cast(pl.Int64, strict=False)
        times = timestamps.group_by("element").agg(time=time)
        elements = elements.join(times, on="element", how="left", maintain_order="left")
        refuse_rows(elements.filter(pl.col("time").is_null()), "has an element without an integer time such as <5>")
        refuse_rows(elements.filter(pl.col("time").diff() <= 0, ~starts_line), "has times that do not increase")
    else:
        index = pl.int_range(pl.len())
        elements = elements.with_columns(time=index - pl.when(starts_line).then(index).forward_fill() + 1)
    return (
        sequences.select(SOURCE_ROW, sequence=pl.int_range(1, pl.len() + 1))
        .join(elements, on=SOURCE_ROW, how="left", maintain_order="left_right")
        .select("sequence", pl.col("time").fill_null(1), pl.col("items").fill_null([]), SOURCE_ROW)
    )


def parse_item_names(lines: pl.Series) -> dict[str, str]:
    """Map item numbers to names, from lines such as @ITEM=5=tea. Items that share a name also show their number."""
    declarations = lines.str.extract_groups(r"^@ITEM=(?<number>[^=]+)=(?<name>.+)").struct.unnest().drop_nulls()
    is_shared = pl.col("name").str.to_lowercase().is_duplicated()
    name = pl.when(is_shared).then(pl.format("{} ({})", "name", "number")).otherwise("name")
    return dict(declarations.unique().select("number", name=name).rows())
