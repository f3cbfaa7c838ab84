"""Bar charts as SVG."""

from html import escape

WIDTH, LABELS, VALUES, ROW = 760, 220, 80, 22


def bars(title, panels, own):
    """`panels` has milliseconds by heading and name. Each has its own scale; names with `own` stand out."""
    parts, y = [f'<text x="20" y="32" font-size="17" font-weight="600">{escape(title)}</text>'], 44
    for heading, values in panels.items():
        y += 26
        parts.append(f'<text x="20" y="{y}" font-weight="600">{escape(heading)}</text>')
        for name, value in values.items():
            y += ROW
            length = max(value / max(values.values()) * (WIDTH - LABELS - VALUES), 1)
            colour = "#0b7285" if name.startswith(own) else "#adb5bd"
            parts += [
                f'<text x="{LABELS - 10}" y="{y}" text-anchor="end">{escape(name)}</text>',
                f'<rect x="{LABELS}" y="{y - 12}" width="{length:.1f}" height="15" fill="{colour}"/>',
                f'<text x="{LABELS + length + 6:.1f}" y="{y}">{value:.1f} ms</text>',
            ]
        y += 8
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {y + 14}" width="{WIDTH}" role="img" '
        f'font-family="sans-serif" font-size="13" fill="#212529"><title>{escape(title)}</title>'
    )
    return "\n".join([head, '<rect width="100%" height="100%" fill="#fff"/>', *parts, "</svg>\n"])
