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

# Accents and vowel signs, which belong to the letter before them although \w leaves them out.
_MARKS = "".join(
    sign for sign in map(chr, range(0x300, 0xAC00)) if unicodedata.category(sign).startswith("M")
)
_ZERO_WIDTH_SPACES = "\u200b\ufeff"

WORD = re.compile(
    rf"(?:[^\W{UNSPACED}]|[{_MARKS}])++|[{UNSPACED}][{_MARKS}]*+|[^\s{_ZERO_WIDTH_SPACES}]"
)
"""A run of letters and digits, or any other single character but a space.

Only a dictionary could find the words of an `UNSPACED` script, so there each letter, with its
marks, stands for a word.
"""
