import codecs

import pytest
from support import DATA

from ambigp.io.tables.text import as_utf8

pytestmark = pytest.mark.filterwarnings("error")

WESTERN = ["é", "José", "Müller", "£5", "€", "°C", "±", "™", "it’s", "créée", "ÿ", "Ã", "a\xa0b"]
OTHER = ["猫", "Привет", "שלום", "👍", "Łódź", "\N{MINUS SIGN}1", "\N{ZERO WIDTH SPACE}"]
LOOKALIKES = ["cat", "MZ", "PAR1", "ID3", "+AGE-", "~{ab~}", "charset=latin1", "# coding: cp1252"]
LAYOUTS = [
    "label\n{}",
    "{},item\n1,a\n2,b\n",
    "item,annotator,label\n0,al,{}\n1,bo,no\n",
    "item;x\r\n" + "{0};1,5\r\n" * 40,
    '{{"item": 0, "label": "{}"}}\n',
    "item,label\n" + "0,no\n" * 1000 + "1,{}\n",
]


def texts(words):
    return [layout.format(word) for word in words for layout in LAYOUTS]


@pytest.mark.parametrize("mark", ["", "\N{ZERO WIDTH NO-BREAK SPACE}"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_unicode_with_or_without_a_byte_order_mark(encoding, mark):
    for text in texts(WESTERN + OTHER + LOOKALIKES):
        assert as_utf8(f"{mark}{text}".encode(encoding), "f") == text.encode()


def test_a_final_ctrl_z_is_dropped():
    for text in texts(WESTERN + LOOKALIKES):
        assert as_utf8(text.encode() + b"\x1a", "f") == text.encode()


@pytest.mark.parametrize("end", [b"", b"\x1a"])
def test_windows_1252_with_few_accents(end):
    for text in texts(WESTERN):
        with pytest.warns(UserWarning, match="f: not UTF-8, so read as Windows-1252"):
            assert as_utf8(text.encode("cp1252") + end, "f") == text.encode()


def test_the_only_accent_may_be_in_the_last_row_of_a_long_file():
    text = "item,label\n" + "0,no\n" * 100_000 + "1,café\n"
    assert as_utf8(text.encode(), "f") == text.encode()
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert as_utf8(text.encode("cp1252"), "f") == text.encode()


@pytest.mark.parametrize(
    "data",
    [b"\x89PNG\r\n\x1a\n\0\0\0", bytes(range(256)), b"a,b\n\x81,1\n"],
)
def test_what_is_not_text(data):
    assert as_utf8(data, "f") is None


def test_the_only_accent_may_be_the_very_last_byte():
    text = "item,label\n" * 60_000 + "1,café"
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert as_utf8(text.encode("cp1252"), "f") == text.encode()


def test_a_text_that_is_cut_off_is_refused():
    with pytest.raises(ValueError, match="cut off or damaged"):
        as_utf8(codecs.BOM_UTF16_LE + b"a", "f")


def test_another_scripts_code_page_is_refused():
    others = [("нет", "cp1251"), ("καλό", "cp1253"), ("שלום", "cp1255"), ("正面", "gbk")]
    files = [text.encode(encoding) for word, encoding in others for text in texts([word])]
    for data in [(DATA / "tables" / "cp1251.csv").read_bytes(), *files]:
        with pytest.raises(ValueError, match=r"nor Windows-1252.*save the file as UTF-8"):
            as_utf8(data, "f")


def test_a_tiny_file_with_terminal_colours_is_text():
    data = b"item,label\n\x1b[31ma\x1b[0m,1\n"
    assert as_utf8(data, "f") == data


def test_a_tiny_windows_1252_file_with_control_characters_is_text():
    text = "item,label\n\x1b[31mé\x1b[0m,1\n"
    with pytest.warns(UserWarning, match="Windows-1252"):
        assert as_utf8(text.encode("cp1252"), "f") == text.encode()


def test_parts_in_two_encodings_are_refused():
    with pytest.raises(ValueError, match="line 2 is UTF-8, but others are not"):
        as_utf8("item,label\na,café\n".encode() + "b,café\n".encode("cp1252"), "f")
