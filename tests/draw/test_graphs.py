import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

import cantortrie as ct

NAMES = [
    'IL-6 <pg/ml> & "x"\\',
    "two\nlines",
    "$5 to $10",
    "濃度 Ωμέγα доза",
    r"\N \G \E \L \n \l \\",
    "&amp; &#65; &nbsp;",
    "</TD><B>it's</B>",
    "]",
    "a -> b; {c|d}",
]


def small_trie(labels=("a", "b", "b")):
    return ct.CantorTrie.from_data([0.1, 0.2, 0.8], list(labels), bounds=(0, 1))


def svg_lines(path):
    texts = ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")
    return ["".join(text.itertext()).replace("\xa0", " ").strip() for text in texts]


@pytest.mark.usefixtures("renderer")
@pytest.mark.parametrize(
    ("name", "start"), [("t.svg", b"<?xml"), ("t.PNG", b"\x89PNG"), ("t.pdf", b"%PDF")]
)
def test_render_writes_one_file_in_the_format_of_its_suffix(tmp_path, name, start):
    path = small_trie().render(str(tmp_path / name))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes().startswith(start)


@pytest.mark.usefixtures("renderer")
@pytest.mark.parametrize("name", NAMES)
def test_classes_columns_and_sets_are_drawn_as_typed(tmp_path, name):
    trie = ct.CantorTrie.from_data(pd.DataFrame({name: [0, 1]}), [name, "other"])
    path = trie.render(tmp_path / "t.svg", {name: trie.minimal_open_set(name)})
    drawn = "\n".join(["", *svg_lines(path), ""])
    assert f"\n{name}\n" in drawn
    assert f"\n{name} in [0, 1]\n" in drawn
    assert f"\n{name} (1 cell, code length 1)\n" in drawn


@pytest.mark.usefixtures("renderer")
def test_empty_names_and_control_characters_render(tmp_path):
    trie = small_trie(["", "bell\x07", "\n"])
    cells = trie.open_set(["1"])
    assert r"bell\x07" in svg_lines(trie.render(tmp_path / "t.svg", {"": cells, " ": cells}))


@pytest.mark.usefixtures("renderer")
def test_the_smallest_float_draws(tmp_path):
    trie = ct.CantorTrie.from_data([0, 5e-324], ["a", "b"], bounds=(0, 1))
    lines = svg_lines(trie.render(tmp_path / "t.svg", trie.minimal_open_set("b")))
    assert "0000…0000 (1,073 symbols)" in lines
    assert "0000…0001 (1,074 symbols)" in lines


@pytest.mark.usefixtures("renderer")
def test_an_empty_trie_draws(tmp_path):
    trie = ct.CantorTrie(ct.Embedding([(0, 1)]))
    assert "0 rows" in svg_lines(trie.render(tmp_path / "t.svg"))


@pytest.mark.usefixtures("renderer")
def test_integer_labels_are_not_positions(tmp_path):
    lines = svg_lines(small_trie([7, -1, -1]).render(tmp_path / "t.svg"))
    legend = [line for line in lines if line in {"7", "-1"}]
    root_counts = lines[lines.index("root") + 2].split(" / ")
    assert dict(zip(legend, root_counts, strict=True)) == {"7": "1", "-1": "2"}


def test_small_classes_share_a_colour_and_counts_are_named(tmp_path):
    labels = [f"c{code}" for code in range(40)] + ["c39"] * 5
    trie = ct.CantorTrie.from_data(list(range(45)), labels)
    lines = svg_lines(trie.render(tmp_path / "t.svg", max_nodes=1))
    assert {"c39", "c39: 6", "37 others: 37", "33 other classes"} <= set(lines)


def test_a_set_takes_the_colour_of_its_class():
    trie = small_trie()
    for label, colour in zip(trie.classes, ["#0072B2", "#E69F00"], strict=True):
        cells = trie.minimal_open_set(label)
        assert trie.to_graphviz(cells).source.count(f' color="{colour}"') == len(cells)


def test_an_unknown_suffix_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"path must end in \.svg, \.png or \.pdf"):
        small_trie().render(tmp_path / "t.docx")
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("no_dot")
def test_without_a_renderer(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    path = tmp_path / "t.svg"
    path.write_text("an earlier picture")
    with pytest.raises(RuntimeError, match=r"cantortrie\[render\].*dot"):
        small_trie().render(path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "an earlier picture"
    bundle = small_trie()._repr_mimebundle_()
    assert list(bundle) == ["text/plain"]
    assert small_trie().to_text() in bundle["text/plain"]


@pytest.mark.usefixtures("renderer")
def test_a_notebook_gets_an_image():
    image = small_trie()._repr_mimebundle_()["image/svg+xml"]
    assert "root" in ElementTree.fromstring(image).itertext()


def test_text_keeps_one_line_a_node():
    lines = small_trie(["two\nlines", NAMES[0], "\x1b[2J"]).to_text().splitlines()
    assert len(lines) == 6
    assert all(f"{name}: 1" in lines[0] for name in [r"two\nlines", NAMES[0], r"\x1b[2J"])


def test_the_legend_explains_bare_counts(tmp_path):
    assert {"1 / 2", "rows: a / b"} <= set(svg_lines(small_trie().render(tmp_path / "t.svg")))


@pytest.mark.usefixtures("renderer")
@pytest.mark.parametrize("middle", ["x", "<&\\", "\n"])
def test_a_very_long_name_keeps_its_ends(tmp_path, middle):
    def long(name):
        return f"<B>{name}{middle * 17_000}end"

    frame = pd.DataFrame({long("column"): [1, 2, 3, 4], "kind": [long("category"), "b"] * 2})
    tree = ct.PartitionTree.from_data(frame, [long("class"), "b"] * 2, random_state=0)
    sets = {long("set"): tree.open_set(["0"]), "other": tree.open_set(["1"])}
    text = " ".join(svg_lines(tree.render(tmp_path / "tree.svg", sets)))
    assert all(f"<B>{name}" in text for name in ("column", "category", "class", "set"))
    assert "end in [1, 4]" in text
    assert "end / b" in text


@pytest.mark.usefixtures("renderer")
def test_a_png_warns_only_if_it_is_too_small_to_read(tmp_path, recwarn):
    trie = ct.CantorTrie.from_data(np.arange(512))
    trie.render(tmp_path / "legible.png")
    assert not recwarn
    with pytest.warns(UserWarning, match=r"too small to read.*\.svg") as caught:
        trie.render(tmp_path / "shrunk.png", max_nodes=1023)
    assert caught[0].filename == __file__


def test_a_small_tree_has_an_edge_for_every_symbol():
    trie = small_trie()
    assert trie.to_graphviz(highlight=trie.minimal_open_set("a")).source.count("->") == 5
