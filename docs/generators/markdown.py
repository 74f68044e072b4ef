from collections.abc import Iterable, Sequence


def table(heads: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = (
        " | ".join(str(cell).replace("|", r"\|") for cell in row)
        for row in (heads, ["---"] * len(heads), *rows)
    )
    return "\n".join(f"| {line} |" for line in lines)
