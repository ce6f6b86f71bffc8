class Refused(ValueError):
    """A message breaks the contract. The text names the field, and never quotes stored text."""

    def __init__(self, sentence: str, code: str = "invalid") -> None:
        super().__init__(sentence)
        self.code = code
