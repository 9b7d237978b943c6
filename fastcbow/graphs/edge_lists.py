"""A graph's edges from a table, an edge-list file or a Matrix Market file."""

import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import dropwhile
from typing import Any

import numpy as np
import scipy

from fastcbow.graphs.adjacency import EdgeOptions, Edges, convert_matrix
from fastcbow.io import ReadOptions
from fastcbow.tables import delimited, ids, reader

import pyarrow as pa  # isort: skip  (fastcbow.tables names the extra if PyArrow is missing)
import pyarrow.compute as pc  # isort: skip

_MMREAD_OPTIONS = {"spmatrix": False} if scipy.__version__ >= "1.15" else {}  # its default is deprecated
_NUMBER = r"^\s*([-+]?\.?\d[-+.,\deE]*|inf)\s*$"
_NODE_PAIR = r"(source|src|from|origin)(.*)\n(target|dst|to|dest|destination)\2|node_?1\nnode_?2"
_NOT_DATA = r"|unnamed: 0|__index_level_\d+__|(edge_|e)?key"  # a saved pandas index, or a multigraph's keys
_BIPARTITE = 'Give bipartite=True to keep them apart as "source:7" and "target:7", or else bipartite=False'
_OTHER_FORMATS = (
    "For an adjacency list, pass networkx.read_adjlist(path), "
    "and for an adjacency matrix, scipy.sparse.csr_array(table)"
)


def read_edges(table: Any, edge_options: EdgeOptions, options: ReadOptions) -> Edges:
    sources = reader.list_sources(table)
    all_batches = []
    weights = []
    for source in sources:
        with reader.prefix_errors(source):
            if reader.get_format(source) != "delimited":
                names = reader.get_column_names(source, options)
                names = [names[index] for index in _select_columns(names, edge_options)]
                batches = list(reader.read_columns([source], names, options))
            else:
                lines, blocks = delimited.sample_lines(delimited.read_blocks(source, options))
                if re.match("(?i)%+MatrixMarket", lines[0]):
                    if len(sources) > 1:
                        raise ValueError("a Matrix Market file must be the graph's only file")
                    matrix = scipy.io.mmread(BytesIO(b"".join(blocks)), **_MMREAD_OPTIONS)
                    return convert_matrix(matrix, edge_options, first_node=1)
                if re.match(r"% *bip\b", lines[0]) and edge_options.bipartite is None:
                    raise ValueError(f'"% bip" marks two sets of nodes. {_BIPARTITE}')
                names, batches = _read_edge_list(blocks, edge_options, options)
            all_batches += batches
            weights.append(_read_weights(batches, names, edge_options))
    ends = [batch[side] for side in (0, 1) for batch in all_batches]
    codes, node_ids = ids.factorize(ends, "the nodes", "delimited" in map(reader.get_format, sources))
    nodes = ids.convert_to_words(node_ids, "the nodes")
    codes = codes.reshape(2, -1)
    is_complete = (codes >= 0).all(axis=0)
    if not is_complete.all():  # a row with one node, such as a total, adds no node
        used, codes = np.unique(codes[:, is_complete], return_inverse=True)
        nodes = [nodes[code] for code in used]
    source_codes, target_codes = codes.reshape(2, -1)
    # Names such as gene1 and gene2, or no names, state that there is one set of nodes.
    is_one_set = not isinstance(names[0], str) or _is_node_pair(names) or names[0][:-1] == str(names[1])[:-1]
    if edge_options.bipartite is None and not is_one_set:
        for code in np.intersect1d(source_codes, target_codes):
            if str(nodes[code]).isdecimal():
                raise ValueError(f"the columns {names[:2]} both have the id {nodes[code]}. {_BIPARTITE}")
    return Edges(nodes, source_codes, target_codes, np.concatenate(weights)[is_complete])


def _is_node_pair(names: list[Any]) -> bool:
    return bool(re.fullmatch(_NODE_PAIR, "\n".join(map(str, names[:2])).lower()))


def _select_columns(names: list[Any], edge_options: EdgeOptions) -> list[int]:
    """Return the indices of the source, the target and, if any, the column that may be the weight."""
    source, target, weight, _ = edge_options
    folded = [str(name).strip().lower() for name in names]
    if weight is None or weight is False:
        weights = [index for index, name in enumerate(folded) if name == "weight"][:1]
    else:
        weights = [delimited.find_column(weight, names)]
    others = [i for i, name in enumerate(folded) if i not in weights and not re.fullmatch(_NOT_DATA, name)]
    if source is not None:
        ends = [delimited.find_column(column, names) for column in (source, target)]
    elif "source" in folded and "target" in folded:
        ends = [folded.index("source"), folded.index("target")]
    elif 2 <= len(others) <= 3 - len(weights) or _is_node_pair([names[index] for index in others]):
        ends = others[:2]
    else:
        raise _create_columns_error(names)
    others = [index for index in others if index not in ends]
    return ends + (weights or others[: source is None or len(others) == 1])


def _create_columns_error(names: list[Any]) -> ValueError:
    return ValueError(
        f"cannot tell which of the columns {names!s:.200} hold the nodes. Give source= and target=, as names "
        f"or as positions from 0, and delimiter= if the columns are not split. {_OTHER_FORMATS}"
    )


def _read_weights(batches: list[list[Any]], names: list[Any], edge_options: EdgeOptions) -> np.ndarray:
    """Only a column named weight, or a third with no name, is the weight by default. Missing is NaN."""
    ones = np.ones(sum(len(batch[0]) for batch in batches))
    column = ids.concatenate_chunks(batch[2] for batch in batches if len(batch) > 2)
    if pa.types.is_large_string(column.type):
        column = pc.utf8_trim_whitespace(column)
        column = pc.if_else(pc.is_in(column, ids.MISSING_NUMBERS), None, column)
    source, _, weight, _ = edge_options
    if len(names) < 3 or ((weight is None or weight is False) and str(names[2]).strip().lower() != "weight"):
        if column.null_count == len(column):
            return ones
        is_numeric = _is_numeric(column)
        if source is None and not _is_node_pair(names) and (not is_numeric or _has_row_index(batches)):
            raise _create_columns_error(names)
        if not is_numeric:
            return ones
        if weight is None and str(names[2]) != "2":
            raise ValueError(
                f"the column {names[2]!r} may be the weight: give weight={names[2]!r} or weight=False, "
                "and source= and target= unless the first two columns are the nodes"
            )
    try:
        return ones if weight is False else np.asarray(column.cast(pa.float64(), safe=False))
    except pa.ArrowException as error:
        raise ValueError(f"{error}. A weight is a number with a decimal point") from None


def _has_row_index(batches: list[list[Any]]) -> bool:
    """Return whether three columns may also be a row number and two integer nodes."""
    first, third = (batches[0][index].cast(pa.large_string()) for index in (0, 2))
    return len(pc.unique(first)) == len(first) >= 20 and pc.all(pc.utf8_is_decimal(third)).as_py()


def _is_numeric(column: Any) -> bool:
    if pa.types.is_large_string(column.type):
        return bool(pc.all(pc.match_substring_regex(column, _NUMBER)).as_py())
    return str(column.type).startswith(("int", "uint", "halffloat", "float", "double", "decimal"))


def _read_edge_list(
    blocks: Iterator[bytes], edge_options: EdgeOptions, options: ReadOptions
) -> tuple[list[Any], list[list[Any]]]:
    """Return the selected columns' names, or with no header their positions; and their batches."""
    lines, blocks = delimited.sample_lines(map(_remove_annotations, blocks))
    body = list(dropwhile(lambda line: line[:1] in "#%", lines))
    if body and not re.search(r"(^|[\s,;|])[#%]", "\n".join(body)):  # no node starts like a comment
        lines = [""] * (len(lines) - len(body)) + body
    delimiters = [*delimited.DELIMITERS, " "]
    if options.delimiter or re.fullmatch(r"[-+.\deE\s]*", "".join(lines)):
        delimiters = [options.delimiter or " "]
    names: list[Any] = [column for column in edge_options[:3] if isinstance(column, str)]
    has_header = options.header
    if has_header is None and (names or edge_options.source is not None or type(edge_options.weight) is int):
        has_header = bool(names)
    first_row = delimited.find_header(lines, names, delimiters) if names and has_header else None
    if not first_row and has_header is not False:
        with suppress(ValueError):
            first_row = delimited.find_header(lines, ["source", "target"], delimiters)
            has_header = True
    first_row = first_row or delimited.find_first_row(lines, delimiters)
    if first_row.delimiter == " ":
        blocks = map(_normalize_spaces, blocks)
    positions = list(range(len(first_row.cells)))
    try:
        batches = list(delimited.parse_rows(blocks, first_row, bool(has_header), positions))
    except ValueError as error:
        raise ValueError(f"{error}. {_OTHER_FORMATS}") from None
    if has_header is None and (has_header := _detect_header(first_row.cells, batches)):
        batches = [delimited.remove_header(batch, first_row.cells) for batch in batches]
    names = first_row.cells if has_header else positions
    indices = _select_columns(names, edge_options)
    return [names[index] for index in indices], [[batch[index] for index in indices] for batch in batches]


def _remove_annotations(block: bytes) -> bytes:
    """Remove comments, and replace the attribute dictionaries of NetworkX with their weights."""
    if b"#" in block or b"%" in block:
        block = re.sub(rb"(?<![^\r\n]) *[#%]+(?!\S)[^\r\n]*", b"", block)
    if b"}" in block:
        block = re.sub(rb"\{(?=')[^\r\n]*'weight': (?:np\.\w+\()?([^,})]*)[^\r\n]*", rb"\1", block)
        block = re.sub(rb"\{('[^\r\n]*)?\}", b"1", block)
    return block


def _normalize_spaces(block: bytes) -> bytes:
    block = re.sub(b"  +", b" ", block.replace(b"\t", b" ").replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    return block.replace(b" \n", b"\n").replace(b"\n ", b"\n").removeprefix(b" ")


def _detect_header(cells: list[str], batches: list[list[Any]]) -> bool:
    """Return whether the first row is a header, if the file settles that."""
    if not cells[0] or "weight" in map(str.lower, cells[2:]):  # pandas writes its index without a name
        return True
    if any(re.match(_NUMBER, cell) for cell in cells):
        return False
    columns = delimited.remove_header(
        [ids.concatenate_chunks(arrays) for arrays in zip(*batches, strict=True)], cells
    )
    nodes = pc.utf8_trim_whitespace(ids.concatenate_chunks(columns[:2]))
    if not len(nodes) or pc.any(pc.is_in(nodes, pa.array(cells[:2]))).as_py():
        return False
    if _is_node_pair(cells) or any(
        cell and _is_numeric(column) for cell, column in zip(cells, columns, strict=True)
    ):
        return True
    raise ValueError(
        f"the first row, {cells!s:.80}, may be a header, since no other row has its nodes. Give header=True "
        "or header=False, and source= and target= if there are more than two columns"
    )
