"""Building ranked lists in stages, so that a list is a prefix of every longer one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from recsys_spark.engine.blocks import Blocks
from recsys_spark.kernels.block import Block
from recsys_spark.kernels.lists import FallbackFiller, Popularity, create_empty_lists, list_stage_lengths
from recsys_spark.kernels.mask import Mask
from recsys_spark.settings import DEFAULT_LIST_LENGTH

OVERSAMPLING_FACTOR = 8  # entries retrieved per list entry, if some are skipped or reordered afterwards


@dataclass(frozen=True)
class ListBuilder:
    """Builds lists whose entries have a `value` and a `source`.

    Attributes:
        retrieve: Returns the ranked items of every list, given their count.
        stable_length: As `FittedModel.stable_length`, for `retrieve`.
        needs_oversampling: Whether diversity or overlapping category limits select among the retrieved items.
        popularity: The order of the fallback.
        uses_fallback: Whether popular items fill a short list.
    """

    retrieve: Callable[[int], Blocks[Block]]
    stable_length: int | None
    needs_oversampling: bool
    popularity: Popularity
    uses_fallback: bool = True

    def build_lists(self, length: int, masks: Blocks[Mask]) -> Blocks[Block]:
        """Return a list of up to `length` entries for each row of `masks`. A later stage's scores may be higher."""
        lists = masks.map(lambda mask: create_empty_lists(mask.excluded.rows))
        first_length = DEFAULT_LIST_LENGTH if self.needs_oversampling else self.stable_length
        for stage_length in list_stage_lengths(length, first_length):
            ranked = self.retrieve(stage_length * (OVERSAMPLING_FACTOR if self.needs_oversampling else 1))
            filler = FallbackFiller(min(stage_length, length), self.popularity)
            lists = lists.map(partial(_extend_lists, filler, self.uses_fallback), ranked, masks)
        return lists


def _extend_lists(filler: FallbackFiller, uses_fallback: bool, lists: Block, ranked: Block, mask: Mask) -> Block:
    extended = filler.extend_lists(lists, ranked, mask)
    return filler.fill_lists(extended, mask) if uses_fallback else extended
