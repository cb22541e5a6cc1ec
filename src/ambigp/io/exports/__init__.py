"""Annotation tools' own files.

Start with `export`, which defines what all of them come to: a row for each piece of work. Each of
`label_studio`, `mturk`, `prodigy` and `toloka` describes its tool's file so, with cells that
`answers` writes, and `recognise` tries them in turn. `work` picks one question's answers from an
export. `spans` turns marked stretches of text into tags for words, at the places that `offsets`
checks. On the way back to Label Studio, `project` knows a project's controls, and `tasks` writes
the file to import.
"""
