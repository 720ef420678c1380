"""The one exception for mistakes that a user can put right."""


class StudyError(ValueError):
    """A config, a results folder or a cluster that cannot be used, with the cause and the fix."""
