// A report's controls and tooltips. Every ranking and interval is looked up; analysis/choices.py made them.
"use strict";
const listed = (words) => new Intl.ListFormat("en-GB").format(words);
const rounded = (value) => value.toLocaleString("en", value >= 99.95
  ? { maximumFractionDigits: 0 } : { minimumSignificantDigits: 3, maximumSignificantDigits: 3 });
const last = (items, key) => items.reduce((best, item) => (key(item) > key(best) ? item : best));

function sweepAnswer(data, asked) {
  const words = (cell) => data.arms[cell.arm].words;
  const meets = (cell) => asked.limits.every((limit, key) => limit === null || (cell.judged[key] ?? Infinity) <= limit);
  const keeping = (keep) => data.points[asked.lengths]
    .map((point) => ({ ...point, all: point.cells, cells: point.cells.filter(keep) }))
    .filter((point) => point.cells.length);
  const shown = keeping((cell) => asked.shown[cell.arm]);
  if (!shown.length) return { headline: "None of these arms can be ranked at these lengths." };
  const limited = asked.limits.some((limit) => limit !== null);
  const passing = keeping((cell) => asked.shown[cell.arm] && meets(cell));
  if (!passing.length) return { headline: "No engine was seen to meet these limits at any load." };
  const contested = shown.filter((point) => point.cells.length > 1);
  const point = limited ? last(passing, (each) => each.level)
    : last(contested.length ? contested : shown, (each) => Math.max(...each.cells.map((cell) => cell.throughput)));
  const subset = point.cells.reduce((bits, cell) => bits | cell.bit, 0);
  const [leaders, bestPlace, otherPlace, lead] = point.rankings.slice(4 * subset, 4 * subset + 4);
  const answer = { cells: point.cells, margin: "" };
  if (leaders) {
    const [best, other] = [bestPlace, otherPlace].map((place) => point.cells.find((cell) => cell.bit === 1 << place));
    answer.cells = [best, ...point.cells.filter((cell) => cell.bit & leaders && cell !== best)];
    const parts = { best: words(best), other: words(other), lead: data.leads[lead] };
    answer.margin = point.margins[Number(answer.cells.length === 1)].replace(/\{(\w+)\}/g, (_, name) => parts[name]);
    answer.headline = answer.cells.length === 1 ? `Run ${words(best)}. It was fastest, with ${best.result}.`
      : `${listed(answer.cells.map(words))} tie for the lead, with up to ${best.result}.`;
    for (const cell of point.cells.filter((each) => !each.bit)) {
      answer.margin += ` ${words(cell)} gave ${cell.result}, but has too few repeats to be ranked.`;
    }
  } else if (point.cells.length > 1) {
    const figures = point.cells.map((cell) => `${words(cell)} gave ${cell.result}`).join("; ");
    return { headline: "No winner: there are too few repeats to tell the engines apart.", margin: `${figures}.` };
  } else {
    answer.headline = `${words(point.cells[0])} gave ${point.cells[0].result}.`;
    answer.margin = limited ? "It alone meets these limits at that load." : "There is no other arm to rank.";
  }
  const isClose = (cell) => asked.shown[cell.arm]
    && cell.ranges.some(([low, high], key) => low !== null && low <= asked.limits[key] && asked.limits[key] <= high);
  const close = limited ? point.all.filter(isClose).map(words) : [];
  if (close.length) answer.margin += ` A limit lies inside the 95% interval of ${listed(close)}, so another run may decide otherwise.`;
  const [{ arm, throughput }] = answer.cells;
  const cost = throughput && (asked.price * data.arms[arm].gpus * 1e6) / 3600 / throughput;
  answer.cost = cost ? `A million output tokens cost ${rounded(cost)} with ${data.arms[arm].words}.` : "";
  return { ...answer, arms: answer.cells.map((cell) => cell.arm) };
}

function searchAnswer(data, asked) {
  const found = data.searches.filter((search) => asked.shown[search.arm]).map((search) => {
    const passed = (steps, key) => steps.filter((step) => step <= (asked.limits[key] ?? 1e99)).length;
    const index = search.steps.reduce((sum, steps, key) => sum * (steps.length + 1) + passed(steps, key), 0);
    const [holds, low, high, supported, range] = search.outcomes[search.table[index]];
    return { ...data.arms[search.arm], arm: search.arm, holds, low, high, supported, range };
  }).sort((one, other) => other.holds - one.holds || other.low - one.low);
  if (!found.length) return { headline: "None of these arms was measured soundly." };
  const [best, ...others] = found;
  if (!best.holds) return { headline: "No engine was seen to meet these limits at any load." };
  const level = others.filter((each) => each.high >= Math.max(1, best.low)).map((each) => each.words);
  const next = level.length ? `It is no clear winner: ${listed(level)} may support as many.`
    : others.length ? `The runner-up, ${others[0].words}, supports ${others[0].supported}.` : "";
  return {
    headline: `${best.words} supports ${best.supported}.${data.users ? ` The study asked for ${data.users}.` : ""}`,
    margin: `${next} ${best.range}`.trim(),
    cost: asked.price && data.users ? `An hour for one user costs ${rounded((asked.price * best.gpus) / best.holds)}.` : "",
    arms: [best.arm],
  };
}

for (const form of document.querySelectorAll(".ask form")) {
  const data = JSON.parse(form.querySelector("script").textContent);
  const all = (selector) => [...form.querySelectorAll(selector)];
  const number = (input) => (input.value === "" ? null : input.valueAsNumber);
  const update = (event) => {
    const slider = event?.target.type === "range" && event.target;
    all(".limit").forEach((row) => {
      const [box, range] = row.querySelectorAll("input");
      if (range === slider) box.value = Number((10 ** range.value).toPrecision(3));
      else range.value = number(box) > 0 ? Math.log10(number(box)) : range.max;
    });
    const asked = {
      limits: all(".limit input[type=number]").map(number),
      price: number(form.elements.price),
      lengths: form.elements.lengths?.selectedIndex ?? 0,
      shown: all("input[type=checkbox]").map((box) => box.checked),
    };
    const answer = all("input[type=number]:invalid").length ? { headline: "A limit or a price must be a number, and not below zero." }
      : (data.searches ? searchAnswer : sweepAnswer)(data, asked);
    const arms = (answer.arms ?? []).map((arm) => data.arms[arm]).filter((arm) => arm.command);
    const listed = (key) => arms.filter((arm) => arm[key]).map((arm) => (arms.length > 1 ? `# ${arm.name}\n` : "") + arm[key]).join("\n\n");
    answer.deploy = listed("deploy");
    answer.command = listed("command");
    answer.deployLabel = answer.deploy && "To serve users with it:";
    answer.commandLabel = answer.command && "The measured command, which is not set up for users:";
    for (const part of all("[data-part]")) part.hidden = !(part.textContent = answer[part.dataset.part] ?? "");
  };
  form.addEventListener("input", update);
  form.addEventListener("submit", (event) => event.preventDefault());
  form.parentElement.style.display = "";
  update();
}

const tooltip = Object.assign(document.createElement("div"), { className: "tooltip", role: "tooltip", hidden: true });
document.body.append(tooltip);
for (const type of ["pointermove", "pointerdown"]) {
  document.addEventListener(type, (event) => {
    // Points may overlap, so every one under the pointer is listed.
    const spots = document.elementsFromPoint(event.clientX, event.clientY).filter((each) => each.matches(".spot"));
    tooltip.textContent = spots.slice(0, 6).map((spot) => spot.textContent).join("\n\n");
    tooltip.hidden = !spots.length;
    const room = document.documentElement.clientWidth - tooltip.offsetWidth - 8;
    tooltip.style.left = `${scrollX + Math.max(4, Math.min(event.clientX + 12, room))}px`;
    tooltip.style.top = `${event.pageY + 16}px`;
  });
}
