"""Read the files that annotation tools export, and write tasks back for Label Studio.

1. `export` defines what every tool's file becomes: an `Export`, with a row for each piece of work,
   which is one person's answers on one item.
2. `label_studio`, `mturk`, `prodigy` and `toloka` each make an `Export` of their tool's file.
   `answers` writes their answers as cells of text, and `recognise` tries the tools in turn.
3. `work` picks from an `Export` the items' ids, one question, and the answers that count as votes.
4. `spans` turns marked stretches of text into a tag for each word, once `offsets` has checked
   where they lie.
5. On the way back to Label Studio, `project` knows a project's controls, and `tasks` writes the
   file to import.
"""
