"""Annotation tools' own files.

Each of `label_studio`, `mturk`, `prodigy` and `toloka` describes its tool's file as an `Export`,
with cells that `answers` writes, and `recognise` tries them in turn. `work` picks one question's
answers from an export, `spans` turns marked stretches of text into tags for words, and `tasks`
writes a file to import.
"""
