"""The items that only `features=` has. They are composed after training, which never iterates over them."""

from typing import Any

import numpy as np

from fastcbow.model import Model
from fastcbow.recommend.catalog import Catalog
from fastcbow.vectors import Vectors


def drop_composed_words(init: Vectors | None) -> Vectors | None:
    if not (isinstance(init, Model) and init.features and init.features.is_composed.any()):
        return init
    return init.without_words([init.words[row] for row in np.flatnonzero(init.features.is_composed).tolist()])


def merge_catalogs(
    init: Vectors | None, old_words: list[Any], catalog: Catalog | None, words: list[Any]
) -> Catalog | None:
    """Return the catalog of `init`, whose words are spelled `old_words`, updated with `catalog`."""
    if isinstance(init, Model) and init.features:
        old_catalog = init.features.get_catalog(old_words)
        return old_catalog.update_items(catalog) if catalog else old_catalog
    if catalog and catalog.items and set(words).isdisjoint(catalog.items):
        raise ValueError(
            f"no item of features, such as {catalog.items[0]!r:.80}, is in the vocabulary, which has words "
            f"such as {words[0]!r:.80}. In a table, the items must be the first column"
        )
    return catalog if catalog and catalog.items else None


def add_composed_words(model: Model, catalog: Catalog | None, first_words: list[Any]) -> Model:
    """Add the rest of `catalog` to `model`. `first_words`, those of `init`, keep their rows."""
    if not catalog:
        return model
    model = model.with_words(catalog)
    return model if model.words[: len(first_words)] == first_words else model.move_to_front(first_words)
