"""Draws a bar chart in SVG."""

from html import escape

from ..report import figure

_LABELS, _BAR, _VALUE, _ROW, _TOP = 140, 250, 80, 28, 44
OURS, HISTORY, LATEST_ONLY = "#1f6feb", "#6e7781", "#d0d7de"


def bars(colours, panels):
    """Return the SVG. `colours` is by row name, and `panels` has the rows' values by title."""
    width, height = _LABELS + len(panels) * (_BAR + _VALUE), _TOP + len(colours) * _ROW + 8
    parts = [f'<rect width="{width}" height="{height}" fill="#fff"/>']
    tops = [_TOP + n * _ROW for n in range(len(colours))]
    for name, y in zip(colours, tops, strict=True):
        parts.append(_text(_LABELS - 10, y + 14, name, 'text-anchor="end"'))
    for n, (title, values) in enumerate(panels.items()):
        x = _LABELS + n * (_BAR + _VALUE)
        parts.append(_text(x, 28, title, 'font-weight="bold"'))
        for colour, value, y in zip(colours.values(), values, tops, strict=True):
            length = round(_BAR * value / max(values))
            parts.append(f'<rect x="{x}" y="{y}" width="{length}" height="19" fill="{colour}"/>')
            parts.append(_text(x + length + 6, y + 14, figure(value)))
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _text(x, y, text, attributes=""):
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
