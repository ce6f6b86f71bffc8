"""An observation is kept before anyone knows what it means, and a later change finds it.

It needs the `semantic` extra, since the two share no word.
With no servers:  STILLTRUE_KAFKA=memory:// python examples/open_question.py
"""

from datetime import UTC, datetime, timedelta

from stilltrue import StillTrue

NEWS = {
    "8": "Exports now run twice as fast",
    "9": "Reconciliation compares sent and received records and drops any repeated copies",
}

with StillTrue() as st:
    acme, globex = st.tenant("acme"), st.tenant("globex")
    for customer in (acme, globex):
        customer.episodes.keep(
            "A senior analyst removes duplicates after on-time exports",
            id="e1",
            rejected={"Exports are too slow": "They finish on time"},
            open_questions=["Does the destination confirm what it accepted?"],
            receiving_use="export reliability",
            purpose="support follow-up",
            expires_at=datetime.now(UTC) + timedelta(days=180),
            notify=customer is acme,  # globex agreed to be remembered, but not to be interrupted
        )

    editions = [st.source("manual").publish(label, summary=text) for label, text in NEWS.items()]

    for customer in (acme, globex):
        for match in customer.episodes.check("e1", wait=120).matches:
            print(f"{customer.name}: {match.status}, by {match.why['by'][0]}: {match.summary}")
    notice = next(st.notices(from_start=True))
    print(f"Told {notice.tenant} about {notice.episode_id} and edition {notice.change['version']}.")

    print(f"Not matched by edition 8: {acme.episodes.sample(editions[0]).scope}.")
    acme.episodes.feedback("e1", editions[1], "useful", grounds="The analyst no longer has to")
    print(f"Useful matches: {acme.ledger.stats().total.useful}.")
