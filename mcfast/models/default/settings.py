"""The fixed numbers of the default recommender's fit."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """They were chosen on validation shares of the benchmarks' training data.

    A number that a saved model's scores depend on stands with its source instead.
    """

    # Factors. A second fit starts from the first, and so needs fewer sweeps.
    sweeps: tuple[int, int] = (8, 3)
    largest_rank: int = 128
    picks_sweeps: tuple[int, int] = (6, 2)
    small_rank: int = 64
    # Beyond this many pairs, the fit's time counts for more than its last percent.
    many_pairs: int = 3_000_000
    few_sweeps: tuple[int, int] = (5, 1)

    # The steps that the search for a user's neighbours may take. So many cost about a
    # fifth of the time of a list.
    most_user_steps: int = 6000

    # Each event type costs features. Rarer ones count only as events of any type.
    most_types: int = 8

    # The hold-out comes from a sample of users. A larger one gained nothing.
    held_out_users: int = 16_000
    held_out_users_pairs: int = 500_000
    # Ratings get fewer, since the model that predicts them takes its share of the time.
    held_out_users_ratings: int = 300_000
    # If a smaller share was held out, the item-item models are not fitted again.
    # Lists from ratings rely less on them.
    negligible_share: float = 0.02
    negligible_share_of_ratings: float = 0.1

    # With times, the latest events are held out, or else each user's last visits.
    future_share: float = 0.15
    most_future_events: int = 1_000_000
    # Each of these may have a single hit. Their examples take up to 1 GB.
    future_users: int = 32_000
    # A hit counts half if it comes so many half-lives of popularity after the cutoff.
    hit_half_lives: float = 2.0
    # With few users, each gives up to `most_visits`, to make up this many hits. With
    # fewer of a target, other types of event count too.
    wanted_hits: int = 10_000
    most_visits: int = 8
    # People rate in sittings what they saw long before, so the next rating is only part
    # of what they would like. This share of ratings is held out at random too.
    random_share_of_ratings: float = 0.1

    # Tests for patterns in time read about this many events.
    tested_events: int = 200_000
    # The half-life of popularity is found on the latest events, in so many periods.
    trend_events: int = 500_000
    trend_periods: int = 32
    # A pattern must pass chance by so many standard errors, and be this large:
    standard_errors: float = 4.0
    # the gain in log-likelihood for an event, of recent over all-time popularity;
    least_trend: float = 0.02
    # how much more often successive items recur than in shuffled histories;
    least_order: float = 0.1
    # the share of pairs that occur again.
    least_repeats: float = 0.01
    # The latest events show a shop's future if half come from so many known users.
    least_returning_users: int = 50

    # The ranker. With fewer hits, the prior weights do as well as learned ones.
    least_hits: int = 300
    hits_a_step: int = 30
    least_steps: int = 200
    most_steps_from_hits: int = 1200
    # Where users have few hits each, the steps follow the users, for about four passes.
    users_a_step: int = 16
    # Enough for the few features of the factors alone.
    users_without_history: int = 2500
    # Long histories are cut until this share of the examples is as short as a
    # newcomer's.
    short_share: float = 0.15
    short_history: int = 4
    # Beside the shortlist, a few hits that it missed and a few random items teach the
    # ranker how to order the rest, at a small weight.
    n_missed: int = 4
    n_random: int = 12
    weight_of_rest: float = 0.1

    # The correction of predicted ratings learns from about so many held-out errors.
    # Each of as many folds as that takes costs a fit, at this tolerance.
    wanted_errors: int = 50_000
    rating_folds: int = 7
    fold_tolerance: float = 0.02
    # A history is corrected only if so many errors came from ones at least as short.
    least_short_errors: int = 500
    # With fewer ratings, a gain could not be told from chance.
    least_corrected_ratings: int = 5000
