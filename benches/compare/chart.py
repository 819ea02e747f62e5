"""A bar chart as SVG."""

from html import escape

WIDTH, LABELS, BARS, ROW, TOP = 760, 310, 370, 28, 40


def bar_chart(title: str, rates: dict[str, float]) -> str:
    height = TOP + ROW * len(rates) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#222">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{escape(title)}</text>',
    ]
    for place, (name, rate) in enumerate(rates.items()):
        top, length = TOP + ROW * place, BARS * rate / max(rates.values())
        colour = "#1f6f5c" if name.startswith("gatherer") else "#9aa0a6"
        parts += [
            f'<text x="{LABELS - 8}" y="{top + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LABELS}" y="{top}" width="{length:.0f}" height="20" fill="{colour}"/>',
            f'<text x="{LABELS + length + 6:.0f}" y="{top + 15}">{rate / 1e6:.2f}</text>',
        ]
    return "\n".join([*parts, "</svg>", ""])
