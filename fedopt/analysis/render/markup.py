"""Tables as Markdown, LaTeX and plain text. Whatever they hold stays text.

tabulate lays them out. The escaping is ours: neither it nor pandas escapes Markdown, and their
LaTeX does not compile for a name that has a Greek letter or starts with a bracket.
"""

import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tabulate import TableFormat, simple_separated_format, tabulate

from fedopt.analysis.render.tables import TextTable
from fedopt.analysis.render.words import one_line

_LONGEST_UNBROKEN = 22
_PAGE_CHARACTERS = 78
"""About as many digits as fit across an article's text, in the tables' type."""
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
_GREEK_NAMES = """alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi pi rho
    sigma tau upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega"""
_LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    # After the \\ that ends a row, these would be read as its arguments.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
    "×": r"$\times$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "−": "$-$",
    "†": r"$\dagger$",
    "–": "--",
    **{letter: f"$\\{name}$" for letter, name in zip(_GREEK, _GREEK_NAMES.split(), strict=True)},
    "\N{MICRO SIGN}": r"$\mu$",
}


def latex_text(text: str) -> str:
    composed = unicodedata.normalize("NFC", one_line(text))
    parts = re.split(r"(?<=-)(?=-)", composed)
    return "{}".join("".join(_LATEX.get(char, char) for char in part) for part in parts)


def markdown_text(text: str) -> str:
    # An underscore between letters or digits is no emphasis, and flags read better without more.
    escaped = re.sub(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    return escaped.replace("&", "&amp;").replace("<", "&lt;")


def _cells(
    table: TextTable, escape: Callable[[str], str], bold: str = "{}", italic: str = "{}"
) -> list[list[str]]:
    styles = dict.fromkeys(table.italic, italic) | dict.fromkeys(table.bold, bold)
    return [
        [styles.get((row, column), "{}").format(escape(cell)) for column, cell in enumerate(cells)]
        for row, cells in enumerate(table.rows)
    ]


def _laid_out(rows: list[list[str]], form: str | TableFormat, header: Sequence[str] = ()) -> str:
    alignment = ["left", *["right"] * (len(rows[0]) - 1)]
    return tabulate(rows, header, form, disable_numparse=True, colalign=alignment)


def _narrow(heading: str) -> str:
    """For a terminal and for paper, where a table has no room to spare."""
    return one_line(heading).replace(" learning rate", " LR")


def as_plain_text(tables: Iterable[TextTable]) -> str:
    blocks = []
    for table in tables:
        rows = _laid_out([[*map(_narrow, table.header)], *_cells(table, one_line)], "plain")
        caption = textwrap.fill(one_line(table.caption), 96)
        blocks.append(one_line(table.title) + textwrap.indent(f"\n{rows}\n\n{caption}", "  "))
    return "\n\n".join(blocks)


def as_markdown(tables: Iterable[TextTable], warnings: Sequence[str]) -> str:
    blocks = []
    for table in tables:
        rows = _cells(table, markdown_text, "**{}**", "*{}*")
        blocks.append(f"## {markdown_text(table.title)}")
        blocks.append(_laid_out(rows, "pipe", [markdown_text(name) for name in table.header]))
        blocks.append(markdown_text(table.full_caption))
    if warnings:
        blocks += ["## Warnings", "\n".join(f"- {markdown_text(text)}" for text in warnings)]
    return "\n\n".join(blocks) + "\n"


def as_latex(by_label: Mapping[str, TextTable], warnings: Sequence[str]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    lines += [f"% Warning: {latex_text(text)}" for text in warnings]
    for label, table in by_label.items():
        tabulars = (_tabular(table, columns) for columns in _column_blocks(table))
        lines += [
            "",
            r"\begin{table}[htbp]",
            r"  \centering\small\setlength{\tabcolsep}{4pt}",
            rf"  \caption{{{latex_text(table.title)}. {latex_text(table.full_caption)}}}",
            rf"  \label{{tab:{label}}}",
            r"  \smallskip",
            "\n  \\par\\medskip\n".join(tabulars),
            r"\end{table}",
        ]
    return "\n".join(lines) + "\n"


def _two_lines(heading: str) -> list[str]:
    """Headings on two lines keep a table inside the margins."""
    return _narrow(heading).split(" ", 1) if " " in heading else ["", heading]


def _has_long_names(table: TextTable) -> bool:
    return any(len(row[0]) > _LONGEST_UNBROKEN for row in table.rows)


def _column_blocks(table: TextTable) -> Iterator[list[int]]:
    """The columns, in as many blocks as it takes to fit the page. Each starts with the names."""
    texts = zip(table.header, *table.rows, strict=True)
    widths = [max(map(len, [*_two_lines(heading), *cells])) + 2 for heading, *cells in texts]
    widths[0] = round(0.36 * _PAGE_CHARACTERS) if _has_long_names(table) else widths[0]
    block = [0]
    for column in range(1, len(widths)):
        is_full = sum(widths[i] for i in [*block, column]) > _PAGE_CHARACTERS
        if table.can_wrap and is_full and len(block) > 1:
            yield block
            block = [0]
        block.append(column)
    yield block


def _tabular(table: TextTable, columns: list[int]) -> str:
    cells = _cells(table, latex_text, r"{{\boldmath\textbf{{{}}}}}", r"\textit{{{}}}")
    body = [[row[column] for column in columns] for row in cells]
    first_column = "l"
    if _has_long_names(table):
        first_column = r"p{0.36\linewidth}"
        body = [[rf"\raggedright {name}", *others] for name, *others in body]
    headings = zip(*(_two_lines(table.header[column]) for column in columns), strict=True)
    head = [" & ".join(map(latex_text, line)) + r" \\" for line in headings if any(line)]
    if table.spanner:
        span = rf"\multicolumn{{{len(columns) - 1}}}{{c}}{{{latex_text(table.spanner)}}}"
        head = [rf" & {span} \\", rf"\cmidrule(l){{2-{len(columns)}}}", *head]
    rows = _laid_out(body, simple_separated_format(" & ")).split("\n")
    inner = [r"\toprule", *head, r"\midrule", *(rf"{row} \\" for row in rows), r"\bottomrule"]
    layout = first_column + "r" * (len(columns) - 1)
    lines = [rf"\begin{{tabular}}{{@{{}}{layout}@{{}}}}", *(f"  {line}" for line in inner)]
    return textwrap.indent("\n".join([*lines, r"\end{tabular}"]), "  ")
