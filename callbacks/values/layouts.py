"""Which axis is which: n for the batch, t for time, h and w, and c for channels."""

from collections.abc import Container
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._utils.problems import BadValueError


class Axes(NamedTuple):
    """The axes of one kind of value."""

    name: str
    normal: str
    # The layouts that a shape alone may select, and the channel counts that select them.
    usual: tuple[str, ...]
    usual_channels: Container[int]
    channels: Container[int]
    about_channels: str

    def checked(self, layout: object) -> str | None:
        if layout is None:
            return None
        letters = layout.lower() if isinstance(layout, str) else ""
        needed = set(self.normal) - {"n", "c"}
        if len(set(letters)) != len(letters) or not needed <= set(letters) <= set(self.normal):
            raise ValueError(
                f"layout={layout!r} does not name the axes. Give each one a letter of "
                f"{self.normal!r}, in order, such as {self.usual[-1]!r}; n and c may be left out."
            )
        return letters

    def layout_of(self, shape: tuple[int, ...], layout: str | None) -> str:
        """Never guesses between two layouts that would give different values."""
        if 0 in shape:
            raise BadValueError(f"it has shape {shape}, which is empty. Log it once it has data.")
        if layout is None:
            return self._only_fit(shape)
        if len(layout) != len(shape):
            raise BadValueError(
                f"it has shape {shape}, but layout {layout!r} names {len(layout)} axes. "
                "Pass a layout= with one letter for each axis."
            )
        if (channels := self.sizes(shape, layout)["c"]) not in self.channels:
            other = next((f"layout={fit!r}" for fit in self._fits(shape)), "another layout=")
            raise BadValueError(
                f"it has shape {shape}, which layout {layout!r} reads as {channels} channels. "
                f"{self.about_channels} If the axes are in another order, pass {other} to "
                f"callbacks.{self.name}."
            )
        return layout

    def sizes(self, shape: tuple[int, ...], layout: str) -> dict[str, int]:
        return dict.fromkeys(self.normal, 1) | dict(zip(layout, shape, strict=True))

    def arranged(self, array: NDArray[Any], layout: str) -> NDArray[Any]:
        order = [layout.index(letter) for letter in self.normal if letter in layout]
        return array.transpose(order).reshape(tuple(self.sizes(array.shape, layout).values()))

    def _fits(self, shape: tuple[int, ...]) -> list[str]:
        return [
            layout
            for layout in self.usual
            if len(layout) == len(shape) and self.sizes(shape, layout)["c"] in self.usual_channels
        ]

    def _only_fit(self, shape: tuple[int, ...]) -> str:
        fits = self._fits(shape)
        # Axes of length 1 can be named either way.
        readings = {"".join(a for a, n in zip(fit, shape, strict=True) if n > 1) for fit in fits}
        if len(readings) == 1:
            return fits[0]
        if fits:
            raise BadValueError(
                f"it has shape {shape}, which fits both {fits[0]!r} and {fits[1]!r}. "
                "Say which with layout=."
            )
        raise BadValueError(
            f"it has shape {shape}, which fits none of {', '.join(map(repr, self.usual))}. "
            f"{self.about_channels} Name its axes with layout=, from the letters {self.normal!r}."
        )
