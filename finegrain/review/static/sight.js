// Which pictures a person has had on the screen. No other becomes a label unless it is selected.
"use strict";

const sight = (() => {
  const GLANCE = 400, SHOWN = 0.6, since = new Map(), seen = new Set();
  const numberOf = (image) => Number(image.dataset.picture);
  const observer = new IntersectionObserver((entries) => {
    for (const { target, intersectionRatio } of entries) if (intersectionRatio >= SHOWN) seen.add(numberOf(target));
  }, { threshold: SHOWN });

  function isOnScreen(image) {
    const { top, bottom, height } = image.getBoundingClientRect();
    const shown = Math.min(bottom, innerHeight) - Math.max(top, $("#tools").getBoundingClientRect().bottom, 0);
    return height > 0 && shown >= SHOWN * height;
  }

  /** Sections that are far away are skipped, since measuring their pictures would lay them out. */
  function onScreen() {
    const isNear = (section) => section.getBoundingClientRect().bottom > 0 && section.getBoundingClientRect().top < innerHeight;
    return [...document.querySelectorAll("main section")].filter(isNear)
      .flatMap((section) => [...section.querySelectorAll("[data-picture]")].filter(isOnScreen));
  }

  return {
    isOnScreen, onScreen,
    watch: (image) => observer.observe(image),
    forget: (image) => observer.unobserve(image),
    seenOf(pictures) {
      for (const image of onScreen()) seen.add(numberOf(image));
      return pictures.filter((picture) => seen.has(picture));
    },
    /** Whether enough time has passed since this was last asked for a person to have looked at a new screenful. */
    hasHadTime(what) {
      const isLate = performance.now() - (since.get(what) ?? -Infinity) > GLANCE;
      since.set(what, performance.now());
      return isLate;
    },
  };
})();
