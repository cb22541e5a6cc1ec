"""What counts as a word in running text, the same for marked spans and for text to be tagged."""

import re

_HAN_AND_KANA = "\u3040-\u30ff\u3400-\u9fff"  # written without spaces, so each is a word
_MARKS = "\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff"  # which \w leaves out

WORD = re.compile(rf"(?:[^\W{_HAN_AND_KANA}]|[{_MARKS}])++|\S")
"""A run of letters and digits, or any other single character but a space."""
