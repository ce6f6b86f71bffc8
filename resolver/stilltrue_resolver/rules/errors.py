_KEPT = 200  # characters at each end


class Refused(ValueError):
    """A message breaks the contract. The text names the field, and never quotes stored text."""

    def __init__(self, sentence: str, code: str = "invalid") -> None:
        if len(sentence) > 2 * _KEPT:  # the decoder repeats an unknown name, however long
            sentence = f"{sentence[:_KEPT]}…{sentence[-_KEPT:]}"
        super().__init__(sentence)
        self.code = code
