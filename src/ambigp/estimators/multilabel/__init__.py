"""Items that may each have several tags.

`reading` turns the user's labels into `data`, in which each vote is a set of tags. `crowd` puts
every tick, made or withheld, to the model of annotators, and `audit` reports on that. `classifier`
fits `GPTags` to what the ticks say of each item.
"""
