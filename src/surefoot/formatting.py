"""Numbers as people read them."""


def number(value: float | None, figures: int = 4) -> str:
    """A few significant figures, with no exponent for everyday sizes."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 10 ** (figures - 1) <= abs(value) < 1e9 else f"{value:.{figures}g}"


def interval(low: float | None, high: float | None) -> str:
    """To follow a number. It is empty where there is none."""
    return "" if low is None else f" (95% interval {number(low)} to {number(high)})"
