"""Synthetic film ratings and plots, with known genre preferences."""

import numpy as np
import pandas as pd

# For each genre: the nouns of its titles, and the words of its plots.
GENRES = {
    "Space": ("Orbit Comet Nebula Rocket Galaxy Asteroid", "starship alien planet crew gravity signal colony robot"),
    "Western": (
        "Sheriff Canyon Outlaw Saloon Prairie Stagecoach",
        "ranch cattle duel desert frontier posse gold rider",
    ),
    "Romance": ("Wedding Letter Kiss Promise Waltz Rendezvous", "love heart summer bride longing dance suitor affair"),
    "Crime": ("Heist Alibi Witness Detective Verdict Ransom", "murder police clue suspect gang trial thief vault"),
    "Horror": (
        "Crypt Phantom Curse Nightmare Coven Graveyard",
        "ghost scream blood haunted monster cellar fear ritual",
    ),
    "Sea": ("Harbor Voyage Lighthouse Mutiny Reef Captain", "ship storm sailor island pirate whale tide wreck"),
}
TITLE_ADJECTIVES = [
    "Last",
    "Silent",
    "Golden",
    "Broken",
    "Distant",
    "Secret",
    "Crimson",
    "Forgotten",
    "Endless",
    "Midnight",
]
COMMON_PLOT_WORDS = [
    "story",
    "young",
    "family",
    "friend",
    "town",
    "journey",
    "night",
    "old",
    "war",
    "life",
    "year",
    "home",
]
MIN_RATINGS_PER_USER = 12
BASE_RATING = 2.6


def films(users: int = 600, per_genre: int = 40, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Generate explicit ratings. Each user watches mostly two genres, and rates the first higher than all others.

    Args:
        users: The number of users.
        per_genre: The number of films per genre, which is also the maximum number of ratings per user.
        seed: The random seed.

    Returns:
        The ratings (user, item, rating from 1 to 5) and the items (item, title, genre, plot).
    """
    rng = np.random.default_rng(seed)
    items = _generate_items(rng, per_genre).sample(frac=1, random_state=seed, ignore_index=True)
    items.insert(0, "item", np.arange(1, len(items) + 1))

    genre_indices = pd.Categorical(items["genre"], list(GENRES)).codes
    popularity = rng.lognormal(0, 0.7, len(items))
    item_biases = rng.normal(0, 0.35, len(items))
    histories = []
    for user in range(1, users + 1):
        primary_genre, secondary_genre = rng.choice(len(GENRES), 2, replace=False)
        is_primary = genre_indices == primary_genre
        is_secondary = genre_indices == secondary_genre
        weights = popularity * (1 + 14 * is_primary + 4 * is_secondary)
        rating_count = rng.integers(MIN_RATINGS_PER_USER, per_genre + 1)
        item_indices = rng.choice(len(items), rating_count, replace=False, p=weights / weights.sum())

        genre_affinities = 1.5 * is_primary[item_indices] + 0.6 * is_secondary[item_indices]
        user_bias = rng.normal(0, 0.3)
        noise = rng.normal(0, 0.45, len(item_indices))
        scores = BASE_RATING + genre_affinities + item_biases[item_indices] + user_bias + noise
        ratings = np.clip(scores.round(), 1, 5)
        histories.append(pd.DataFrame({"user": user, "item": item_indices + 1, "rating": ratings}))
    return pd.concat(histories, ignore_index=True), items


def _generate_items(rng: np.random.Generator, films_per_genre: int) -> pd.DataFrame:
    rows = []
    for genre, (title_nouns, plot_words) in GENRES.items():
        titles = [f"The {adjective} {noun}" for adjective in TITLE_ADJECTIVES for noun in title_nouns.split()]
        for title in rng.choice(titles, films_per_genre, replace=False):
            plot = [*rng.choice(plot_words.split(), 5), *rng.choice(COMMON_PLOT_WORDS, 4)]
            rows.append((title, genre, " ".join(rng.permutation(plot))))
    return pd.DataFrame(rows, columns=["title", "genre", "plot"])
