"""Numbers, signs and abbreviations as an English reader says them."""

import re

_ONES = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven"),
    *("twelve", "thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_POWERS = {10**12: "trillion", 10**9: "billion", 10**6: "million", 1000: "thousand", 100: "hundred"}
_ORDINALS = {
    "one": "first",
    "two": "second",
    "three": "third",
    "five": "fifth",
    "eight": "eighth",
    "nine": "ninth",
    "twelve": "twelfth",
}
_MONEY = {"$": ("dollar", "cent", "cents"), "£": ("pound", "penny", "pence"), "€": ("euro", "cent", "cents")}
_TITLES = {
    "mr": "mister",
    "mrs": "missus",
    "dr": "doctor",
    "prof": "professor",
    "jr": "junior",
    "capt": "captain",
    "lt": "lieutenant",
    "sgt": "sergeant",
    "vs": "versus",
}
_SIGNS = {"&": "and", "%": "percent", "+": "plus", "=": "equals", "@": "at", "°": "degrees"}
_PARTS = {"2": ("half", "halves"), "4": ("quarter", "quarters")}
_WHOLE = r"(\d{1,3}(?:,\d{3})+(?!\d)|\d+)"


def spell_out(text: str) -> str:
    text = re.sub(rf"\b({'|'.join(_TITLES)})\.", _title, text, flags=re.IGNORECASE)
    text = re.sub(r"(?<=\d)\^(?=[-\u2212]?\d)", " to the power of ", text)
    text = re.sub(r"(\d )?\b(\d{1,2})\u2044(\d{1,2})\b", _fraction, text)
    text = re.sub(r"(?<![^\s($£€-])\.(?=\d)", "0.", text)
    text = re.sub(rf"(?<![\d.,]){_WHOLE}(\.\d+)? ?([$£€])(?! ?\d)", r"\3\1\2", text)
    text = re.sub(r"(?<![\w.,-])[-\u2212](?=[$£€]?\d)", "minus ", text)
    text = re.sub(rf"([$£€]) ?{_WHOLE}(?:\.(\d+))?( (?:thousand|[mb]illion|trillion)\b)?", _money, text)
    text = re.sub(r"\b([01]?\d|2[0-3]):([0-5]\d)\b", _time, text)
    text = re.sub(rf"{_WHOLE}(?:\.(\d+))?((?:st|nd|rd|th|s)\b)?", _number, text)
    text = re.sub(f"[{''.join(_SIGNS)}]", lambda sign: f"\0{_SIGNS[sign[0]]}\0", text)
    # Spelled words are set off by \0, which becomes a space only where it parts two words.
    return re.sub(r"(?<=\w)\0+(?=\w)", " ", text).replace("\0", "")


def _cardinal(number: int) -> str:
    for power, name in _POWERS.items():
        if number >= power:
            count, rest = divmod(number, power)
            return f"{_cardinal(count)} {name}" + (f" {_cardinal(rest)}" if rest else "")
    if number < 20:
        return _ONES[number]
    return _TENS[number // 10 - 2] + (f"-{_ONES[number % 10]}" if number % 10 else "")


def _ordinal(words: str) -> str:
    return re.sub(r"\w+$", lambda w: _ORDINALS.get(w[0], re.sub("y$", "ie", w[0]) + "th"), words)


def _digits(digits: str) -> str:
    return " ".join(_ONES[int(digit)] for digit in digits)


def _quantity(whole: str, decimals: str | None) -> str:
    whole = whole.replace(",", "")
    words = _digits(whole) if len(whole) > 15 or whole.startswith("0") else _cardinal(int(whole))
    return f"{words} point {_digits(decimals)}" if decimals else words


def _pair(first: int, second: int, round_word: str) -> str:
    """As years and times are said."""
    ending = round_word if not second else f"oh {_ONES[second]}" if second < 10 else _cardinal(second)
    return f"{_cardinal(first)} {ending}"


def _title(match: re.Match[str]) -> str:
    word = _TITLES[match[1].casefold()]
    return (word.capitalize() if match[1][0].isupper() else word) + "\0"


def _fraction(match: re.Match[str]) -> str:
    whole, count, size = match.groups()
    ordinal = _ordinal(_cardinal(int(size)))
    part = _PARTS.get(size, (ordinal, f"{ordinal}s"))[count != "1"]
    return f"{f'{whole}and ' if whole else ''}{count} {part}"


def _time(match: re.Match[str]) -> str:
    words = _pair(int(match[1]), int(match[2]), "o'clock")
    return f"\0{words}\0"


def _money(match: re.Match[str]) -> str:
    (unit, cent, cents), whole, decimals, power = _MONEY[match[1]], match[2], match[3], match[4] or ""
    if power or (decimals and len(decimals) != 2):
        return f"\0{_quantity(whole, decimals)}{power} {unit}s\0"
    change = int(decimals or 0)
    parts = [f"{_quantity(whole, None)} {unit}{'s' * (whole != '1')}"] if whole != "0" or not change else []
    parts += [f"{_cardinal(change)} {cent if change == 1 else cents}"] if change else []
    return f"\0{' '.join(parts)}\0"


def _number(match: re.Match[str]) -> str:
    whole, decimals, suffix = match.groups()
    words = _quantity(whole, decimals)
    if len(whole) == 4 and not decimals and (1010 <= int(whole) < 2000 or 2010 <= int(whole) < 2100):
        words = _pair(*divmod(int(whole), 100), "hundred") if suffix in (None, "s") else words
    if suffix == "s":
        words = re.sub("y$", "ie", words) + "s"
    elif suffix:
        words = _ordinal(words)
    return f"\0{words}\0"
