"""The record of an open set: its words, and its tree as that was when the set was made."""

from typing import cast

from cantortrie._forest.tree import PartitionTree, SplitStore
from cantortrie._storage.archive import Record, require
from cantortrie._storage.objects import object_record, to_object
from cantortrie._storage.strings import strings_record, to_strings
from cantortrie._tree.open_set import OpenSet
from cantortrie._tree.tree import Tree
from cantortrie._trie.build import TrieStore
from cantortrie._trie.trie import CantorTrie


def open_set_record(open_set: OpenSet) -> Record:
    """Describe an open set."""
    store = open_set.export_state()
    tree: Tree
    if isinstance(store, SplitStore):
        tree = PartitionTree(store)
    else:
        tree = CantorTrie.__new__(CantorTrie).import_state(cast(TrieStore, store))
    words = [word.encode() for word in open_set.words]
    return {"tree": object_record(tree), "words": strings_record(words)}


def to_open_set(record: Record) -> OpenSet:
    """Undo `open_set_record`."""
    tree = to_object(record["tree"])
    require(isinstance(tree, Tree), "its open set has no tree")
    words = tuple(word.decode() for word in to_strings(record["words"]))
    open_set: OpenSet = tree.open_set(words)
    require(open_set.words == words, "its words are out of order, or lie inside each other")
    return open_set
