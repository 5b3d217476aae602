"""The load test's chart, as a small SVG: time and memory against the size of a load."""

from math import ceil, log10

WIDTH, HEIGHT, LEFT, TOP = 300, 180, 50, 50
COLOURS = ("#1f66b3", "#c2571a")
SIZES = {1: "1 MB", 10: "10 MB", 100: "100 MB", 1000: "1 GB", 10_000: "10 GB"}


def draw(seconds, memory):
    """Each argument is {a line's name: {megabytes: value}}."""
    decades = ceil(log10(max(value for line in seconds.values() for value in line.values())))
    most = 250 * ceil(max(value for line in memory.values() for value in line.values()) / 250)
    parts = [
        *_panel(LEFT, "Seconds", seconds, [10**n for n in range(decades + 1)], lambda value: log10(value) / decades),
        *_panel(WIDTH + 140, "Peak memory, MiB", memory, range(0, most + 1, 250), lambda value: value / most),
    ]
    return (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 780 265" font-family="sans-serif" font-size="11">\n'
        '<rect width="780" height="265" fill="white"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _panel(left, title, lines, ticks, share):
    def x(megabytes):
        return round(left + WIDTH * log10(megabytes) / 4)

    def y(value):
        return round(TOP + HEIGHT * (1 - share(value)))

    yield f'<text x="{left}" y="18" font-size="13" font-weight="bold">{title}</text>'
    for tick in ticks:
        yield f'<path d="M{left} {y(tick)}h{WIDTH}" stroke="#ddd"/>'
        yield f'<text x="{left - 8}" y="{y(tick) + 4}" text-anchor="end">{tick}</text>'
    for size, label in SIZES.items():
        yield f'<text x="{x(size)}" y="{TOP + HEIGHT + 18}" text-anchor="middle">{label}</text>'
    for place, (colour, (name, line)) in enumerate(zip(COLOURS, lines.items(), strict=True)):
        points = " ".join(f"{x(size)},{y(value)}" for size, value in line.items())
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>'
        yield from (f'<circle cx="{x(size)}" cy="{y(value)}" r="3" fill="{colour}"/>' for size, value in line.items())
        yield f'<text x="{left + 70 * place}" y="36" fill="{colour}">&#9679; {name}</text>'
