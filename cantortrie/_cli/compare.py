"""The ``compare`` command: read, compare and report."""

import json
import warnings
from argparse import Namespace
from typing import Any

from cantortrie._cli.table import check_outputs, read_sample
from cantortrie._compare.api import compare
from cantortrie._compare.divergence import NoTrieError
from cantortrie._core.output import write_atomically
from cantortrie._draw.render import format_of
from cantortrie._files.cells import resolve
from cantortrie._report.json import to_dict
from cantortrie._report.text import to_text


def run(arguments: Namespace) -> str:
    """Carry out the command, and return what it should print."""
    # Before any work, since a suffix may be wrong.
    formats = {path: format_of(path) for path in (arguments.draw, arguments.plot) if path}
    paths = {"picture": arguments.draw, "plot": arguments.plot, "html": arguments.html}
    check_outputs(list(paths.values()), arguments.files)
    sample = read_sample(arguments)
    groups = list(sample.labels.cat.categories)
    named: dict[str, Any] = {
        flag: resolve(typed, groups, flag=f"--{flag}", noun="group")
        for flag in ("excess", "reference")
        if (typed := getattr(arguments, flag)) is not None
    }
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The report has them.
        study = compare(
            sample.values, by=sample.labels, **sample.roles, **named,
            outcome=sample.outcomes or None,
            max_level=arguments.max_level, nan_policy="keep", random_state=arguments.seed,
        ).export_state()  # fmt: skip

    outputs = {}
    if arguments.draw:
        try:
            outputs[arguments.draw] = study.trie_image(formats[arguments.draw])
        except NoTrieError as reason:
            raise ValueError(f"--draw has no trie to draw, since {reason}; use --plot") from None
    if arguments.plot:
        outputs[arguments.plot] = study.plot_image(formats[arguments.plot])
    if arguments.html:
        outputs[arguments.html] = study.page(sample.origin).encode()
    for path, content in outputs.items():
        write_atomically(path, content)

    if arguments.json:
        written = {key: path and str(path) for key, path in paths.items()}
        return json.dumps(to_dict(study.summary(), sample.origin) | written, indent=2)
    report = to_text(study.summary(), sample.origin, open_sets=arguments.open_sets)
    return report + (f"\n\nWrote {', '.join(map(str, outputs))}" if outputs else "")
