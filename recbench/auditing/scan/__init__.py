"""Finding campaigns of fake accounts in an existing log, without labels.

1. `signals` gives each entry values that scripted accounts tend to share, such as its time.
2. `concentration` finds, for each item, the range of a signal that holds too many of the item's entries.
3. `campaigns` combines the signals, and merges the items that the same accounts rated.
4. `findings` runs those steps. `ranking` scores every account and item, and `page` renders the report.
"""
