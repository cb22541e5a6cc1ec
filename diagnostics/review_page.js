// The review on an audit's page. Users' text reaches the page only through textContent.
// An answer is a list: of one class, of tags, or of spans [first word, end, type].
"use strict";

const review = JSON.parse(document.getElementById("review").textContent);
const articles = [...document.querySelectorAll("article")];
const status = document.getElementById("progress");
const marksWords = review.kind === "spans" || review.kind === "words";
const digitsAreClasses = !marksWords && review.classes.every((name) => /^\d$/.test(name));
const answers = new Map(); // by the question's position
let current = 0;
let selection = null; // of words in the current question: {anchor, head}
let lastAnswered = null;
let isKept = true;

// Keeping the answers. Each has a key of its own, so two tabs cannot undo each other's work.

const storageKey = (position) => `ambigp:${review.key}:${position}`;

function inStorage(action) {
  try {
    action(localStorage);
  } catch {
    isKept = false;
  }
}

function restore() {
  inStorage((storage) =>
    articles.forEach((_, position) => {
      const kept = storage.getItem(storageKey(position));
      if (kept === null) answers.delete(position);
      else answers.set(position, JSON.parse(kept));
    }),
  );
  articles.forEach((_, position) => draw(position));
  drawProgress();
}

function answer(label) {
  if (label === null) answers.delete(current);
  else answers.set(current, label);
  lastAnswered = current;
  inStorage((storage) => {
    if (label === null) storage.removeItem(storageKey(current));
    else storage.setItem(storageKey(current), JSON.stringify(label));
  });
  draw(current);
  drawProgress();
}

// What a person can do.

const labelAt = (position) => answers.get(position) ?? review.questions[position].label;
const isCorrected = (position) =>
  JSON.stringify(labelAt(position)) !== JSON.stringify(review.questions[position].label);

function selectedWords() {
  const { anchor, head } = selection;
  return [Math.min(anchor, head), Math.max(anchor, head) + 1];
}

/** Choose a class, tick or untick a tag, or give the selected words a type (null for none). */
function choose(choice, byKeyboard) {
  const label = labelAt(current);
  if (review.kind === "classes") {
    answer([choice]);
    goTo(current + 1, byKeyboard);
  } else if (review.kind === "tags") {
    const others = label.filter((tag) => tag !== choice);
    answer(label.includes(choice) ? others : [...others, choice].sort((a, b) => a - b));
  } else if (selection === null) {
    say("Select some words first.");
  } else {
    const [first, end] = selectedWords();
    const spans = label.filter((span) => span[1] <= first || span[0] >= end);
    if (review.kind === "words") {
      for (let word = first; word < end; word++) spans.push([word, word + 1, choice]);
    } else if (choice !== null) {
      spans.push([first, end, choice]);
    }
    answer(spans.sort((a, b) => a[0] - b[0]));
  }
}

function confirmLabel(byKeyboard) {
  if (review.kind === "classes" && !labelAt(current).length) return say("Choose a class.");
  answer(labelAt(current));
  goTo(current + 1, byKeyboard);
}

/** Take back the current answer; or the last one, since answering moves on. */
function undo() {
  if (!answers.has(current)) goTo(lastAnswered ?? current, true);
  answer(null);
}

function goTo(position, scroll) {
  const previous = current;
  current = Math.max(0, Math.min(position, articles.length - 1));
  if (current !== previous) selection = null;
  draw(previous);
  draw(current);
  drawProgress();
  if (scroll) {
    articles[current].focus({ preventScroll: true });
    articles[current].scrollIntoView({ block: "start" });
  }
}

function select(word, extend) {
  const last = review.questions[current].words.length - 1;
  const head = Math.max(0, Math.min(word, last));
  selection = { anchor: extend && selection ? selection.anchor : head, head };
  draw(current);
}

// The file that `--gold` takes.

function labelText(label, words) {
  if (marksWords) {
    const spelled = ([first, end, type]) => [first, end, review.classes[type], words.slice(first, end).join(" ")];
    return JSON.stringify(label.map(spelled));
  }
  const names = label.map((choice) => review.classes[choice]);
  if (review.kind === "classes") return names[0];
  return names.some((name) => /[;|]/.test(name)) ? JSON.stringify(names) : names.join(";") || "(none)";
}

/** A cell in quotes. Text that a spreadsheet would run as a formula gets an apostrophe. */
function cell(text) {
  const isFormula = /^'*([\t\r]|\s*[=@]|\s*[+-].)/s.test(text);
  const isNumber = /^'*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$/.test(text);
  return `"${isFormula && !isNumber ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

function download() {
  if (!answers.size) return say("There is nothing to download yet.");
  const rows = review.questions.flatMap(({ id, picked, words }, position) =>
    answers.has(position) ? [[id, labelText(answers.get(position), words), picked]] : [],
  );
  const lines = [...review.earlier, ...rows].map((row) => row.map(cell).join(","));
  const text = ["\ufeffitem,label,picked", ...lines, ""].join("\n");
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([text], { type: "text/csv" }));
  link.download = "gold.csv";
  link.click();
}

// Drawing.

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, caption, key, action) {
  const made = element("button", className, element("bdi", "", caption));
  if (key !== caption) made.prepend(element("kbd", "", key));
  made.addEventListener("click", (event) => {
    const byKeyboard = event.detail === 0;
    if (!byKeyboard) made.closest("article").focus({ preventScroll: true }); // so that Enter confirms
    action(byKeyboard);
  });
  return made;
}

function buildControls(article, position) {
  const { buttons } = review.questions[position];
  const choices = element("div", "choices");
  buttons.forEach((choice, place) => {
    const key = digitsAreClasses ? review.classes[choice] : String(place + 1);
    const made = button("choice", review.captions[choice], key, (byKeyboard) => choose(choice, byKeyboard));
    Object.assign(made.dataset, { choice, key });
    choices.append(made);
  });
  if (review.kind === "spans") {
    choices.append(button("choice", "No span", "0", () => choose(null)));
    choices.lastChild.dataset.key = "0";
  }
  if (buttons.length < review.classes.length) choices.append(menu(article));
  const actions = element(
    "div",
    "choices",
    button("confirm", "Confirm", "Enter", confirmLabel),
    button("undo", "Undo", "U", () => answer(null)),
    element("span", "verdict"),
  );
  article.querySelector(".controls").append(choices, actions);
  article.tabIndex = -1;
  article.addEventListener("focusin", () => goTo(position));
  article.addEventListener("pointerdown", () => goTo(position));
  article.querySelectorAll(".sentence .word").forEach((word, number) => {
    word.addEventListener("mousedown", (event) => select(number, event.shiftKey));
    word.addEventListener("mouseenter", (event) => {
      if (event.buttons === 1 && position === current && selection) select(number, true);
    });
  });
}

/** All classes, for when they are too many for buttons. It is filled when it is first used. */
function menu(article) {
  const made = element("select", "", new Option("Other (O)", ""));
  made.ariaLabel = "Another class";
  let isTyping = false; // typing in a closed menu changes it at each letter
  const apply = () => {
    const choice = made.value;
    made.value = "";
    article.focus({ preventScroll: true });
    if (choice !== "") choose(Number(choice), isTyping);
  };
  const fill = () => review.captions.forEach((caption, choice) => made.add(new Option(caption, choice)));
  for (const type of ["focus", "pointerdown"]) made.addEventListener(type, () => made.length > 1 || fill());
  made.addEventListener("pointerdown", () => (isTyping = false));
  made.addEventListener("change", () => isTyping || apply());
  made.addEventListener("keydown", (event) => {
    isTyping = true;
    if (event.key === "Escape") made.value = "";
    if (event.key !== "Enter" && event.key !== "Escape") return;
    event.preventDefault();
    apply();
  });
  return made;
}

function draw(position) {
  const article = articles[position];
  const label = labelAt(position);
  const state = !answers.has(position) ? "open" : isCorrected(position) ? "corrected" : "confirmed";
  article.dataset.state = state;
  article.classList.toggle("current", position === current);
  article.querySelector(".undo").hidden = state === "open";
  article.querySelector(".confirm").hidden = review.kind === "classes" && !label.length;
  const wasTied = review.kind === "classes" && !review.questions[position].label.length;
  const verdict = { open: "", confirmed: "✓ Confirmed", corrected: wasTied ? "✎ Corrected from a tie" : "✎ Corrected" }[state];
  const names = marksWords ? "" : label.map((choice) => review.captions[choice]).join(", ") || "no tag";
  article.querySelector(".verdict").textContent = verdict && names ? `${verdict}: ${names}` : verdict;
  if (marksWords) return drawWords(article, label, position === current && selection);
  for (const made of article.querySelectorAll(".choice")) {
    made.ariaPressed = label.includes(Number(made.dataset.choice));
  }
}

function drawWords(article, spans, isSelecting) {
  const words = article.querySelectorAll(".sentence .word");
  const [first, end] = isSelecting ? selectedWords() : [0, 0];
  words.forEach((word, number) => {
    word.classList.toggle("selected", first <= number && number < end);
    word.classList.remove("marked", "continues");
    delete word.dataset.type;
  });
  for (const [start, stop, type] of spans) {
    for (let number = start; number < stop; number++) {
      words[number].classList.add("marked");
      words[number].classList.toggle("continues", number < stop - 1);
      words[number].style.setProperty("--hue", (type * 137 + 210) % 360);
    }
    words[stop - 1].dataset.type = review.captions[type];
  }
}

function drawProgress() {
  const checked = [...answers.keys()];
  const sample = checked.filter((position) => review.questions[position].picked === "random");
  const ofSample = sample.length ? ` (${sample.filter(isCorrected).length} of ${sample.length} random)` : "";
  const corrected = `${checked.filter(isCorrected).length} corrected${ofSample}`;
  const warning = isKept ? "" : ". This browser keeps nothing, so download before you leave";
  say(`${answers.size} of ${articles.length} checked, ${corrected}${warning}`);
}

function say(message) {
  status.textContent = message;
}

// The keyboard.

function isInView(article) {
  const { top, bottom } = article.getBoundingClientRect();
  return bottom > document.querySelector("nav").offsetHeight + 40 && top < innerHeight - 40;
}

function actionOf(event) {
  const article = articles[current];
  const key = event.key.toLowerCase();
  const digit = /^Digit\d$/.test(event.code) ? event.code.at(-1) : key; // AZERTY's need Shift
  const pressed = [...article.querySelectorAll(".choice")].find((made) => made.dataset.key === digit);
  if (pressed) return () => pressed.click();
  if (key === "enter" && !event.target.closest("a, button, summary")) return () => confirmLabel(true);
  if (marksWords && (key === "arrowleft" || key === "arrowright")) {
    const step = key === "arrowleft" ? -1 : 1;
    return () => select(selection ? selection.head + step : 0, event.shiftKey);
  }
  return {
    j: () => goTo(current + 1, true),
    k: () => goTo(current - 1, true),
    u: undo,
    o: () => article.querySelector("select")?.focus(),
  }[key];
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest("select")) return;
  if (event.key.toLowerCase() === "d") return event.repeat || download();
  const action = actionOf(event);
  if (!action) return;
  event.preventDefault();
  if (event.repeat && !/^(j|k|Arrow.*)$/.test(event.key)) return; // a held key answers only once
  if (isInView(articles[current])) return action();
  const visible = articles.findIndex(isInView); // never answer for an item that cannot be seen
  goTo(visible < 0 ? current : visible, true);
}

if (articles.length) {
  articles.forEach(buildControls);
  restore();
  goTo(articles.findIndex((_, position) => !answers.has(position)));
  document.addEventListener("keydown", onKey);
  document.getElementById("download").addEventListener("click", () => {
    download();
    articles[current].focus({ preventScroll: true }); // so that Enter confirms
  });
  addEventListener("storage", restore);
  addEventListener("beforeunload", (event) => isKept || !answers.size || event.preventDefault());
}
