"""Keep the peers' results in a file as they finish, so that a long benchmark can be resumed."""

import argparse
import json
from pathlib import Path


def parser_for(description, methods):
    """A parser of `--only METHOD...` and `--cache FILE`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=methods, default=list(methods))
    parser.add_argument("--cache", type=Path, help="A JSON file that keeps the peers' results.")
    return parser


def recorded(cache, key, measure, *arguments):
    """Return measure(*arguments), or a peer's earlier result. Osculant's are never kept."""
    if cache is None or key.startswith("Osculant"):
        return measure(*arguments)
    known = json.loads(cache.read_text()) if cache.exists() else {}
    if key not in known:
        known[key] = measure(*arguments)
        cache.write_text(json.dumps(known))
    return known[key]
