"""Cut running text into words.

Text that is to be tagged and text in which spans were marked are cut alike, so that a tagger that
learned from the one can read the other.
"""

import re
import unicodedata

# Scripts that put no spaces between words, as ranges for a regular expression.
HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
UNSPACED_ALPHABETS = (
    "\u0e00-\u0eff"  # Thai and Lao
    "\u1000-\u109f"  # Burmese
    "\u1780-\u17ff"  # Khmer
    "\u1950-\u19df\u1a20-\u1aaf\uaa80-\uaadf"  # the Tai scripts
    "\u1b00-\u1b7f\ua980-\ua9df"  # Balinese and Javanese
)
UNSPACED = HAN_AND_KANA + UNSPACED_ALPHABETS

# Accents and vowel signs, which \w leaves out.
_MARKS = "".join(
    sign for sign in map(chr, range(0x300, 0x10000)) if unicodedata.category(sign).startswith("M")
)
_JOINERS = "\u00ad\u200c\u200d\u2060"  # unseen, but part of a word's spelling, as in Persian
_VARIANTS = "\U0001f3fb-\U0001f3ff\U000e0100-\U000e01ef"  # of an emoji's tone or a letter's shape
_ATTACHED = _MARKS + _JOINERS + _VARIANTS  # to the character before them
_UNSEEN = _JOINERS + "\u200b\ufeff\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069"  # never a word
_LETTER = rf"[^\W{UNSPACED}]"

WORD = re.compile(rf"{_LETTER}(?:{_LETTER}|[{_ATTACHED}])*+|[^\s{_UNSEEN}][{_ATTACHED}]*+")
"""A run of letters and digits, or any other single character that can be seen.

Only a dictionary could find the words of an `UNSPACED` script, so there each letter, with its
marks, stands for a word.
"""
