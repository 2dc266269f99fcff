"""Draw the shortest tree of 569 breast tumours, into the given folder or the current one."""

import sys
from pathlib import Path

from sklearn.datasets import load_breast_cancer

import cantortrie as ct

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
tumours = load_breast_cancer(as_frame=True)
tree = ct.ShortestTree.from_data(tumours.data, tumours.target_names[tumours.target])
tree.render(folder / "tumours-tree.svg", {"malignant": tree.minimal_open_set("malignant")})
