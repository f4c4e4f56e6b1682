"""Tokenization, in any script."""

import html
import unicodedata

import regex

UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
WORD = regex.compile(
    rf"(?V1)([[{UNSPACED_SCRIPTS}]--\p{{P}}]+)|[[\p{{L}}\p{{N}}]--[{UNSPACED_SCRIPTS}]][[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED_SCRIPTS}]]*"
)
# The dot above is what folding İ leaves behind.
INVISIBLE = regex.compile(r"[\u00ad\u200c\u200d\u2060\ufeff\ufe00-\ufe0f]|(?<=i)\u0307")
MARKUP = r"(?is)<script\b.*?</script>|<style\b.*?</style>|<!--.*?-->|</?[a-z][a-z0-9]*(\s[^<>]*)?/?>"
INLINE_MARKUP = r"(?i)</?(b|i|u|em|strong|mark|sub|sup|wbr)>"  # which can stand inside a word


def fold_text(text: str) -> str:
    """Return one spelling for all letter cases and Unicode forms. Accents are kept, since they distinguish words."""
    if text.isascii() and "&" not in text:
        return text.lower()
    folded = unicodedata.normalize("NFKC", html.unescape(text)).casefold()
    return unicodedata.normalize("NFC", INVISIBLE.sub("", folded))


def split_into_words(text: str) -> list[str]:
    """Return the folded words of `text`. In scripts without spaces, they are character bigrams."""
    if text.isascii() and text.isalnum():
        return [text.lower()]
    words = []
    for match in WORD.finditer(fold_text(text)):
        if match[1]:
            graphemes = regex.findall(r"\X", match[1])
            words += ["".join(graphemes[index : index + 2]) for index in range(max(len(graphemes) - 1, 1))]
        else:
            words.append(match[0])
    return words
