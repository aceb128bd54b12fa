"""The channels of each kind of input, and their statistics."""

from zoo_action.options import BaseOptions

# Means and deviations, as the R(2+1)D authors measured them on Kinetics.
_PUBLISHED = {
    "u": (0.0046635, 0.972347),
    "v": (0.0046261, 0.755146),
    "magnitude": (0.963986, 1.43588),
    "grey": (102.976, 55.3691),
}
_CHANNELS = {"rgb": ["red", "green", "blue"], "flow": ["u", "v"]}


def channel_names(options: BaseOptions) -> list[str]:
    return [name for part in options.input.split("+") for name in _CHANNELS.get(part, [part])]


def statistics(options: BaseOptions) -> tuple[list[float], list[float]]:
    """The mean and the deviation of each channel, with colours in 0..255."""
    colours = zip(_CHANNELS["rgb"], options.mean, options.std, strict=True)
    known = _PUBLISHED | {name: (255 * mean, 255 * std) for name, mean, std in colours}
    names = channel_names(options)
    return [known[name][0] for name in names], [known[name][1] for name in names]
