"""Markdown output."""

from statistics import mean


def print_table(title, header, rows):
    """Print each row as soon as `rows` yields it."""
    print(f"\n## {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def format_seed_values(values, digits=1):
    """Return "mean (value, value, ...)"."""
    return f"{mean(values):.{digits}f} ({', '.join(f'{value:.{digits}f}' for value in values)})"


def format_peer_rate(peer_rates, own_rates, name):
    """Return the peer's rate for `name` with headstart's speedup, or "" if the peer has none."""
    if name not in peer_rates:
        return ""
    return f"{peer_rates[name]:.0f} ({own_rates[name] / peer_rates[name]:.1f}x)"
