"""A scripted hook for `fact_of=`."""

import re


class ModelDown(Exception):
    pass


class ScriptedHook:
    """Gives all texts about where someone lives one key, and each other text a key of its own."""

    def __init__(self):
        self.calls = []

    def __call__(self, text, known):
        self.calls.append((text, known))
        if "FAILS" in text:
            raise ModelDown
        if "UNSURE" in text:
            return None
        homes = (old["fact"] for old in known if re.search("Lives|Works", str(old["content"])))
        new = f"key/{len(self.calls)}"
        return next(homes, new) if re.search("Lives|Works", text) else new  # "Works" is its mistake
