const PICTURE_MS = 66;
const FIGURES_MS = 1000;
const byId = (id) => document.getElementById(id);
let framesSeen = 0;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function showState(text, isLive) {
  byId("state").textContent = text;
  byId("state").classList.toggle("live", isLive);
}

// The three pictures come as one strip, so that they are always of the same moment.
async function showPictures(response) {
  if (response.status !== 200) return;
  const strip = await createImageBitmap(await response.blob());
  const width = strip.width / 3;
  ["colour", "nir", "fused"].map(byId).forEach((canvas, index) => {
    Object.assign(canvas, { width, height: strip.height });
    canvas.getContext("2d").drawImage(strip, -index * width, 0);
  });
  strip.close();
}

async function showFigures(response) {
  const { rows, notices, frames } = await response.json();
  const isLive = frames !== framesSeen;
  framesSeen = frames;
  showState(isLive ? "Live" : "Waiting for frames", isLive);
  byId("figures").replaceChildren(
    ...rows.map(([label, text]) => element("tr", element("th", label), element("td", text))),
  );
  byId("notices").replaceChildren(...notices.slice(-8).reverse().map((text) => element("li", text)));
}

// One request at a time, so that a slow link gets fewer frames and not older ones.
async function keepShowing(path, show, periodMs) {
  for (;;) {
    let dueMs = performance.now() + periodMs;
    try {
      if (!document.hidden) await show(await fetch(path, { signal: AbortSignal.timeout(5000) }));
    } catch {
      showState("Not connected", false);
      dueMs += FIGURES_MS;
    }
    await new Promise((resolve) => setTimeout(resolve, dueMs - performance.now()));
  }
}

keepShowing("frames.jpg", showPictures, PICTURE_MS);
keepShowing("figures.json", showFigures, FIGURES_MS);
