"""CoNLL files as people save them."""

import gzip
import re

import pytest
from accounts import logs
from tool_exports import annotation, result, task, write_json

from ambigp.io.sequences import files
from ambigp.io.sequences.files import read_corpus

pytestmark = pytest.mark.filterwarnings("error", "ignore:.*Windows-1252")
WORDS = [["Zoë", "said", '"', ",", "NA"], ["#", "1", "Oslo"]]
TAGS = [["B-PER", "O", "O", "O", None], ["O", "O", "B-LOC"]]


def lines(pattern, between="\n", quoted=lambda word: word):
    return between.join(
        "".join(
            pattern.format(word=quoted(word), tag=tag or "_", n=n, s=s) + "\n"
            for n, (word, tag) in enumerate(zip(*sentence, strict=True), 1)
        )
        for s, sentence in enumerate(zip(WORDS, TAGS, strict=True))
    )


def conll_u(*words):
    return "".join(f"{number}\t{form}\t_\tX\t_\t_\t0\tdep\t_\t_\n" for number, form in words)


def excel(word):
    return '"{}"'.format(word.replace('"', '""')) if word in '",' else word


VOTES = "sentence,position,word,annotator,tag\n1,0,Ada,al,B-PER\n"
PLAIN = lines("{word} {tag}")
SAVED = {
    "spaces": PLAIN,
    "aligned": lines("  {word:8}  {tag} ", "  \n\n"),
    "tabs": lines("{word}\t{tag}\t"),
    "repeated tabs": lines("{word}\t{tag}").replace("1\t", "1\t\t"),
    "tabs and spaces": PLAIN.replace(" ", "\t", 5),
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "utf-16": PLAIN.encode("utf-16"),
    "windows-1252": PLAIN.encode("cp1252"),
    "gzip": gzip.compress(PLAIN.encode()),
    "conll-2003": "-DOCSTART- -X- -X- O\n\n" + lines("{word} NN I-NP {tag}"),
    "label studio": "-DOCSTART- -X- O\n" + lines("{word} -X- _ {tag}"),
    "comments": "# made up\n# too\n" + lines("{word} {tag}", "\n# text = # 1 Oslo\n"),
    "numbered": lines("{n}\t{word}\t{tag}"),
    "conll-u": "1-2\tZs" + "\t_" * 8 + "\n" + lines("{n}\t{word}\tl\t{tag}\tX\t_\t0\troot\t_\t_"),
    "excel text": "Word\tNER\tnotes\n" + lines("{word}\t{tag}\t", "\t\t\n", excel),
    "excel csv": "My tags;\n;\ntoken;label\n" + lines("{word};{tag}", ";\n", excel),
    "tags first": "tag\tword\n" + lines("{tag}\t{word}"),
    "probabilities": "word\ttag\tp\n" + lines("{word}\t{tag}\t0.{s}{n}"),
    "sentence ids last": "ann,token,sentence\n" + lines("{tag},{word},{s}", "", excel),
    "numbers and no empty lines": lines("{n}\t{word}\t{tag}", ""),
    "ids and no header": lines("{s}\t{word}\t{tag}", ""),
    "ids under any name": "review,token,tag\n" + lines("r{s},{word},{tag}", "", excel),
    "a header that calls the numbers #": "#\tword\ttag\n" + lines("{n}\t{word}\t{tag}"),
    "offsets first": lines("{s}-{n}\t{n}0-{n}5\t{word}\t{tag}"),
    "sorted by position": "sentence,position,word,tag\n"
    + "".join(
        sorted(lines("{s},{n},{word},{tag}", "", excel).splitlines(True), key=lambda line: line[2])
    ),
    "r": '"word" "tag"\n'
    + lines('{word} "{tag}"', "\n", lambda w: '"' + w.replace('"', '""') + '"'),
    "excel's delimiter": "sep=;\nword;tag\n" + lines("{word};{tag}", ";\n", excel),
    "joined files": "word,tag\n" + lines("{word},{tag}", "\ufeffWord,Tag\n", excel),
    "a row for each vote": "sentence,word,rater,tag\n" + lines("{s},{word},al,{tag}", "", excel),
    "conll-u with spaces": lines("{n}  {word}  l  {tag}  X  _  0  root  _  _"),
    "conll-u plus": "# global.columns = ID FORM NER\n" + lines("{n}\t{word}\t{tag}"),
    "sentence ids": "sentence,token,gold\n" + lines("{s},{word},{tag}", "", excel),
}


def read(tmp_path, content, **options):
    (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_corpus(tmp_path / "f", **options)


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_sentences(name, tmp_path):
    corpus = read(tmp_path, SAVED[name])
    assert [[word for (word,) in each] for each in corpus.tokens] == WORDS
    assert len(corpus.annotators) == 1
    assert corpus.targets(crowd=False) == TAGS
    assert read(tmp_path, SAVED[name], tags=None).tokens == corpus.tokens


def test_a_file_of_words_alone(tmp_path):
    corpus = read(tmp_path, lines("{word}"), tags=None)
    assert [[word for (word,) in each] for each in corpus.tokens] == WORDS


def test_a_header_is_known_by_the_column_that_is_asked_for(tmp_path):
    corpus = read(tmp_path, "Mot Classe\n" + PLAIN, words="mot")
    assert (corpus.annotators, corpus.targets(crowd=False)) == (["Classe"], TAGS)


def test_annotators_are_told_from_other_columns(tmp_path):
    text = "Ada NNP B-PER B-ORG O\nran VBD O ? O\n\nOslo NNP B-LOC B-LOC _\nBo NNP B-PER B-PER _\n"
    with logs("the columns '3', '4', '5'"):
        corpus = read(tmp_path, text)
    assert corpus.tags[0] == {"3": ["B-PER", "O"], "4": ["B-ORG", None], "5": ["O", "O"]}
    assert list(corpus.tags[1]) == ["3", "4"]
    chosen = read(tmp_path, text, tags=["3,4"], attributes=["2"])
    assert (chosen.annotators, chosen.tokens[0][0]) == (["3", "4"], ("Ada", "NNP"))


def test_gold_stands_where_it_is_whole_and_rows_may_stop_short(tmp_path):
    text = "word\tann\tbob\tgold\tnotes\nAda\tB\tO\tB\thard\n\nBo\tB\tB\nran\tO\n"
    assert read(tmp_path, text).targets(crowd=True) == [
        ["B"],
        {"ann": ["B", "O"], "bob": ["B", None]},
    ]


def test_label_studios_spans(tmp_path):
    marked = annotation(7, result("names", "labels", start=0, end=8, labels=["PER"]))
    path = write_json(tmp_path / "f", [task(5, "Ada King ran", marked, annotation(8))])
    corpus = read_corpus(path)
    assert (corpus.ids, corpus.tokens) == (["5"], [[("Ada",), ("King",), ("ran",)]])
    assert corpus.tags == [{"7": ["B-PER", "I-PER", "O"], "8": ["O"] * 3}]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n\n", {}, "holds no tokens"),
        ("a\nb\n", {}, "holds no tags"),
        ("a O\nNew York B\nb O\n", {}, "line 2: 'New York B' has 3 columns, but most lines have 2"),
        ("a O\nb\nc O\n", {}, "line 2: 'b' has 1 column"),
        ("a\tO\n\tO\nc\tO\n", {}, "line 2: there is no word"),
        ('word,tag\n"a\nb",O\n' + "c,O\n" * 9, {}, "line 2: .* check its quotes"),
        ("term ann bob\n" + "a B B\nb O O\n" * 6, {}, "line 1 may be a header"),
        ("word x x\na O O\n", {}, "the same name"),
        ("Text\tVERB\nme\tPRON\n", {}, "header or the first token.*--words Text.*--words 1"),
        ("word\ttag\tner\na\tX\tO\n", {}, "each of 'tag', 'ner' could hold the tags"),
        ("word\tal\twhy\na\tX\t\nb\tY\thard\nc\tX\t\n", {}, "each of 'al', 'why' could"),
        ("word\ttag\nAda\tB-PER\nran\t\noff\t\n", {}, "no token is tagged O"),
        ("word\tal\tbo\na\tO\tO\n\nword\tbo\tal\n", {}, "row 4: a second header has the order"),
        ("id,text\n1,We met Ada\n2,So did Bo\n", {"tags": None}, "is a text, not a word"),
        ("we met ada\nso did bo\n", {"tags": None}, "--plain-text or --columns"),
        (VOTES + "1,0,Ada,al,O\n", {}, "line 3: 'Ada' has another tag in line 2"),
        (VOTES + "1,0,Bo,bo,O\n", {}, "line 3: 'Bo' has the same place .* as 'Ada' in line 2"),
        (conll_u((1, "a"), (2, "b"), (1, "c")), {}, "line 3: word 3 of its sentence has the ID 1"),
        (conll_u((1, "a"), (2, "b")) + "3\tc\n", {}, "line 3: has 2 fields"),
        (conll_u((1, "a"), (2, "b"), ("x", "c")), {}, "line 3: not valid CoNLL-U"),
        ("sentence,word,tag\n#REF!,a,O\n1,b,O\n1,c,O\n", {}, "line 2: '#REF!' is a spreadsheet's"),
        ("term,tag\na,O\n", {}, "line 1 may be a header"),
        ("O\twhat\nB-PER\tada\n", {}, "pass --words 1, or --words 2 --tags 1"),
        ("word,by,tag\n" + "a,al,O\na,bo,X\nb,al,O\nb,bo,O\n" * 2, {}, "call the column 'by'"),
        ("a O\n", {"tags": ["3"]}, "has no column '3'"),
        ("a O\n", {"tags": ["1"]}, "cannot be the tags too"),
        ("a O\n" * 10_001, {}, "line 1: the sentence has over 10,000 tokens"),
        ("a " * 1001, {}, "over 1,000 columns"),
        (b"PK\x03\x04\x00\x00", {}, "not text"),
        ('{"a": 1}', {}, "nor Label Studio's"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_cannot_be_read_is_explained(content, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, **options)


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 100_000)
    with pytest.raises(ValueError, match="holds over 100,000 bytes"):
        read(tmp_path, gzip.compress(b"a O\n\n" * 100_000))


@pytest.mark.parametrize(
    "content", ["a O\n" * 10_001, conll_u(*((n, "a") for n in range(1, 20_002)))], ids=["a", "u"]
)
def test_a_long_sentence_is_refused_before_the_rest_is_parsed(content, tmp_path):
    with pytest.raises(ValueError, match="line 1: the sentence has over 10,000 tokens"):
        read(tmp_path, content + "a faulty line\n")


def test_votes_may_skip_tokens_and_come_in_any_order(tmp_path):
    rows = "2,0,Bo,cy,B-PER\n1,1,ran,Al,O\n1,1,ran,cy,O\n1,1,ran,al,O\n"
    with logs("set aside 1 of 5 lines: an exact repeat"):
        corpus = read(tmp_path, VOTES + rows)
    assert (corpus.ids, corpus.tokens) == (["1", "2"], [[("Ada",), ("ran",)], [("Bo",)]])
    assert corpus.tags == [{"al": ["B-PER", "O"], "cy": [None, "O"]}, {"cy": ["B-PER"]}]


def test_a_treebanks_words_are_checked_against_its_text(tmp_path):
    words = conll_u(("1-2", "du"), (1, "de"), (2, "le"), ("2.1", "x"), (3, " "), (4, "vin"))
    corpus = read(tmp_path, "# sent_id = s1\n# text = du vin\n" + words)
    assert (corpus.ids, corpus.tokens) == (["s1"], [[("de",), ("le",), (" ",), ("vin",)]])
    with pytest.warns(UserWarning, match="1 sentence do not spell its '# text'"):
        read(tmp_path, "# text = du pain\n" + words)


def test_a_treebanks_tags_are_not_respelled(tmp_path):
    text = conll_u((1, "a"), (2, "b"), (3, "c"))
    for tag in ("NA", "Na", "?"):
        text = text.replace("X\t_", f"Y\t{tag}", 1)
    assert read(tmp_path, text, tags=["xpos"]).tags == [{"xpos": ["NA", "Na", "?"]}]


def test_eight_numbered_annotators_are_no_treebank(tmp_path):
    assert len(read(tmp_path, lines("{n}\t{word}" + "\t{tag}" * 8)).annotators) == 8


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("We love NASA", [["We", "love", "NASA"]]),
        (
            "Hi, Ada.\r\n\r\n#1 is Zoë's, ok?\r\n",
            [["Hi", ",", "Ada", "."], ["#", "1", "is", "Zoë", "'", "s", ",", "ok", "?"]],
        ),
        ("born in 1815\nin 1815\n", [["born", "in", "1815"], ["in", "1815"]]),
        ("text me now\nok then\n", [["text", "me", "now"], ["ok", "then"]]),
        ("猫が好き。\n犬も。\n", [list("猫が好き。"), list("犬も。")]),
    ],
)
def test_plain_text_is_split_into_words_with_their_offsets(text, words, tmp_path):
    corpus = read(tmp_path, text, tags=None)
    assert [[word for (word,) in sentence] for sentence in corpus.tokens] == words
    for number, offsets, expected in zip(corpus.ids, corpus.offsets, words, strict=True):
        assert [text.splitlines()[number - 1][start:end] for start, end in offsets] == expected


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("we met\nso did\n", {"plain": True}, ["we", "met"]),
        ("we met\nso did\n", {"plain": False}, ["we", "so"]),
        ("Text\tVERB\nme\tPRON\n", {"words": "Text"}, ["me"]),
        ("Text\tVERB\nme\tPRON\n", {"words": "1"}, ["Text", "me"]),
    ],
)
def test_the_option_that_an_error_names_settles_it(content, options, words, tmp_path):
    assert [word for (word,) in read(tmp_path, content, tags=None, **options).tokens[0]] == words


def test_a_word_that_a_spreadsheet_ran_needs_attention(tmp_path):
    with pytest.warns(UserWarning, match="line 2: '#NAME.' is a spreadsheet's error"):
        assert len(read(tmp_path, "a,O\n#NAME?,O\n").tokens[0]) == 2


def test_a_sentence_may_start_with_a_tagged_hash(tmp_path):
    corpus = read(tmp_path, "# a remark\n# B-TOPIC\nml I-TOPIC\n\nhi O\n")
    assert corpus.tokens[0] == [("#",), ("ml",)]


@pytest.mark.parametrize("start", ["The word", "Text me", "The annotation_id"])
def test_a_sentence_may_hold_the_name_of_a_column(start, tmp_path):
    corpus = read(tmp_path, f"{start} is out.\nBo sat down here.\n", tags=None)
    assert list(map(len, corpus.tokens)) == [5, 5]


@pytest.mark.parametrize(
    "content",
    [
        "Ada\tB-PER\r\r\nran\tO\r\r\n\r\r\nBo\tB-PER\r\r\n",
        "\ufeffAda B-PER\nran O\n\n\ufeff-DOCSTART- O\n\nBo B-PER\n",
        "word\tword_id\ttag\nAda\t900\tB-PER\nran\t17\tO\n\nBo\t800\tB-PER\n",
        "sentence,position,word,tag\n1,1.0,ran,O\n1,0.0,Ada,B-PER\n2,0.0,Bo,B-PER\n",
        "word\tentity\tstart\tend\nAda\tB-PER\t0\t3\nran\tO\t4\t7\n\nBo\tB-PER\t0\t2\n",
    ],
)
def test_what_stands_beside_the_tokens_does_not_move_them(content, tmp_path):
    corpus = read(tmp_path, content)
    assert corpus.tokens == [[("Ada",), ("ran",)], [("Bo",)]]
    assert corpus.targets(crowd=False) == [["B-PER", "O"], ["B-PER"]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("sentence,token_id,word,tag\n1,5,a,O\n1,17,b,O\n1,9,c,O\n", {}, "or a vocabulary's ids"),
        (conll_u((1, "a"), (2, "b")).replace("\t", ","), {}, "CoNLL-U in a spreadsheet's"),
        (re.sub(r"\S+", r'"\g<0>"', conll_u((1, "a"), (2, "b"))), {}, "CoNLL-U in a spreadsheet's"),
        (conll_u((1, "a"), (2, "b")).replace("_\n", "\n"), {}, "has 9 fields"),
        ("word\tal\tbo\na\tO\tO\n\nword\tcy\tdee\nb\tO\tO\n", {}, "line 4: .* second header"),
        ("word\ttag\na\tO\n\ntoken\tlabel\nb\tO\n", {}, "line 4: .* second header"),
        ("word\tal\nAda\tB-PER\nran\t_\nhome\t_\n", {}, "no token is tagged O, so '_'"),
        ("Ada\tPER\nran\tNone\nhome\tNone\n", {}, "no token is tagged O, so 'None'"),
        ("word al    bo\nAda  B-PER B-PER\nran        O\n", {}, "line 3: 'ran O' has 2 columns"),
        ("HITId,WorkerId,Input.text,Answer.a\n1,W,x,y\n", {}, "can go to `ambigp fit`"),
        ("Ada was born in 1815\nBo was born in 1815\n", {"tags": None}, "--plain-text or --col"),
        ("id,sentence\n1,Ada ran home.\n2,Bo sat.\n", {"tags": None}, "is a table, with the col"),
    ],
)
def test_a_second_reading_is_refused(content, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            "sentence,annotator,position,word,tag\n1,al,0,a,O\n,,1,b,O\n2,al,0,c,O\n",
            "1 line without an annot",
        ),
        ("Wort;Etikett\nAda;B-PER\nran;O\n", "line 1 may be a header"),
        ("Ada\tB-PER\n\nran\tO\n\n" * 10, "every sentence has one token"),
    ],
)
def test_a_doubtful_reading_needs_attention(content, message, tmp_path):
    with pytest.warns(UserWarning, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("content", "tags"),
    [
        ("word\ttag\na\t,\nb\t?\nc\t.\n", {"tag": [",", "?", "."]}),
        ("word\ttag\nthe\tdet\ntext\tnoun\n", {"tag": ["det", "noun"]}),
        ("token,label,label_2\na,O,B-X\n", {"label": ["O"], "label_2": ["B-X"]}),
        ("word\ttag\tprobability\na\tNA\t1\nb\tVm\t1\nc\tVM\t1\n", {"tag": ["NA", "Vm", "VM"]}),
    ],
)
def test_no_tag_is_lost(content, tags, tmp_path):
    assert read(tmp_path, content).tags == [tags]


@pytest.mark.parametrize(
    ("text", "sizes"),
    [
        ("I work at IBM\nShe joined NASA\nHe left IBM\n", [4, 3, 3]),
        ("我爱北京天安门\n他在上海工作\n", [7, 6]),
    ],
)
def test_prose_without_punctuation(text, sizes, tmp_path):
    assert list(map(len, read(tmp_path, text, tags=None).tokens)) == sizes


@pytest.mark.parametrize("tags", [(), None])
@pytest.mark.parametrize(
    "content",
    [
        "The/DT dog/NN ran/VBD\nA/DT cat/NN sat/VBD\n",
        "The/at dog/nn ./.\nHe/pps sat/vbd down/rp ,/, too/rb\n",
        "The_DT dog_NN\nA_DT cat_NN\n",
        "Ada|NNP|B-PER ran|VBD|O\nBo|NNP|B-PER sat|VBD|O\n",
        "s1\tThe/DT dog/NN\ns2\tA/DT cat/NN\n",
        "Ada/B-PER\nran/O\n",
    ],
)
def test_words_that_are_joined_to_their_tags_are_refused(content, tags, tmp_path):
    with pytest.raises(ValueError, match=r"joined to their tags by .* or pass --words"):
        read(tmp_path, content, tags=tags)


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("Ada|N_NNP\nran|V_VM\n", {}, ["Ada", "ran"]),
        ("Ada,N_NNP\nran,V_VM\n", {}, ["Ada", "ran"]),
        ("Ada N_NNP N_NNP\nran V_VM V_VM\n", {}, ["Ada", "ran"]),
        ("New_York N_NNP\nran_off V_VM\n", {"words": "1"}, ["New_York", "ran_off"]),
    ],
)
def test_columns_may_hold_the_signs_that_join_tags_to_words(content, options, words, tmp_path):
    assert [word for (word,) in read(tmp_path, content, **options).tokens[0]] == words


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("ผมกินข้าวที่บ้าน", "ผ ม กิ น ข้ า ว ที่ บ้ า น"),
        ("ຂ້ອຍກິນເຂົ້າ", "ຂ້ ອ ຍ ກິ ນ ເ ຂົ້ າ"),
        ("ខ្ញុំញ៉ាំបាយ\u200bនៅ", "ខ្ ញុំ ញ៉ាំ បា យ នៅ"),
        ("ကျွန်တော်စားတယ်", "ကျွ န် တော် စား တ ယ်"),
        ("ผมกินข้าวที่KFC", "ผ ม กิ น ข้ า ว ที่ KFC"),
    ],
    ids=["thai", "lao", "khmer", "burmese", "mixed"],
)
def test_a_script_without_spaces_is_cut_into_letters_with_their_marks(line, words, tmp_path):
    with logs("took each letter such as .* for a word"):
        corpus = read(tmp_path, f"{line}\n{line}\n", tags=None)
    assert corpus.tokens == [[(word,) for word in words.split()]] * 2


def test_thai_words_on_lines_of_their_own_stay_whole(tmp_path):
    corpus = read(tmp_path, "ผม\nกิน\nข้าว\n\nเขา\nไป\nโรงพยาบาล\n", tags=None)
    assert corpus.tokens == [[("ผม",), ("กิน",), ("ข้าว",)], [("เขา",), ("ไป",), ("โรงพยาบาล",)]]


@pytest.mark.parametrize("last", ["กรุงเทพมหานคร", "ต่าง ๆ"])
def test_thai_lines_that_may_be_words_or_sentences_are_asked_about(last, tmp_path):
    with pytest.raises(ValueError, match="--plain-text for sentences, or --columns for words"):
        read(tmp_path, f"มหาวิทยาลัย\nไป\n\nนายกรัฐมนตรี\n{last}\n", tags=None)


def test_tokens_that_r_wrote_with_row_names(tmp_path):
    corpus = read(tmp_path, '"word" "tag"\n"1" "Ada" "B-PER"\n"2" "\\"" "O"\n')
    assert (corpus.tokens, corpus.tags) == ([[("Ada",), ('"',)]], [{"tag": ["B-PER", "O"]}])
