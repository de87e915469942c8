"""Keys of an augmented observation: the environment's own parts, plus inputs that headstart adds.

The sort order of these strings determines the input columns of stored networks, so they can't change.
"""

BASE_ACTION = "base_action"  # the action of the controller or policy that is being improved
USER_FEATURES = "hand_made_features"  # the result of the user's --features function
TIMESTEP = "/step"  # the step index within the episode, from 0
ACTION_HISTORY = "/commands"  # recent actions, newest first
OBSERVATION_HISTORY = "/past"  # earlier observations, newest first

# Gymnasium's keys for goal-conditioned environments.
ACHIEVED_GOAL = "achieved_goal"
DESIRED_GOAL = "desired_goal"


def get_frame_age_key(image_key: str) -> str:
    """Return the key of the observation that holds the age of a camera frame."""
    return f"{image_key}_age"
