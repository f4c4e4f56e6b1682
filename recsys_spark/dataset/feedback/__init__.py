"""What interactions mean: from ratings, counts, clicks or typed events to a rating and a weight for each pair.

As far as the data has them, an event holds a `time` in seconds, a `type`, and a `rating` (NaN for none) or a `count`.
A user-item pair holds a `weight`, and likewise a `rating`, an `age` in days, and in `events` one bit for each type.
"""
