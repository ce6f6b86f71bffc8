// Waits between polls.

/** Waits this long, and then until the tab is visible, since a hidden tab need not ask anything. */
export async function pause(ms) {
  await new Promise((resolve) => setTimeout(resolve, ms));
  while (document.hidden)
    await new Promise((resolve) =>
      document.addEventListener("visibilitychange", resolve, { once: true }),
    );
}
