// A run's log: its tail at first, then what is added, and on request what came before.

/** While it follows the end, older pieces are dropped beyond this. */
const MOST_LOG_BYTES = 512 << 10;

class Log {
  pieces = [];
  isAtEnd = true;
  queue = Promise.resolve();

  /** Without the number of an `attempt`, it is the log of whichever attempt is the latest. */
  constructor(id, attempt) {
    this.id = id;
    this.attempt = attempt;
    this.path = `runs/${encodeURIComponent(id)}`;
  }

  read(position) {
    return ask(`${this.path}/log`, { ...position, ...(this.attempt && { attempt: this.attempt }) });
  }

  /** One at a time, since each starts where the last one ended. */
  inTurn(work) {
    this.queue = this.queue.then(work).then(
      () => (this.trouble = null),
      (error) => (this.trouble = error instanceof Unheard ? null : error.message),
    );
    return this.queue;
  }

  readNew() {
    return this.inTurn(async () => {
      const from = this.end;
      let { attempt_key: key, piece } = await this.read(from == null ? {} : { from });
      const isAnother = from != null && key !== this.key;
      if (isAnother) {
        ({ attempt_key: key, piece } = await this.read());
        this.isAtEnd = true;
      }
      if (isAnother || piece?.start !== from) {
        // Starting afresh would take away the lines that somebody is reading.
        if (!isAnother && !this.isAtEnd) return;
        this.pieces = [];
      }
      if (piece && (piece.text || !this.pieces.length)) this.pieces.push(logPiece(piece));
      while (this.isAtEnd && piece?.end - this.pieces[1]?.start > MOST_LOG_BYTES)
        this.pieces.shift();
      Object.assign(this, {
        key,
        end: piece?.end,
        size: piece?.size,
        unfinished: piece?.unfinished,
      });
    });
  }

  async readEarlier() {
    await this.inTurn(async () => {
      const { piece } = await this.read({ before: this.pieces[0].start });
      if (piece) this.pieces.unshift(logPiece(piece));
      [this.isAtEnd, this.wantsTop] = [false, true];
    });
    redraw();
  }

  /** Pieces that stay are not touched, so that text in them can be selected. */
  paint(box) {
    if (!box.firstChild) box.append(h("span", {}), h("span", {}));
    const [whole, unfinished] = box.children;
    const nodes = this.pieces.map(({ node }) => node);
    [...whole.childNodes].filter((node) => !nodes.includes(node)).forEach((node) => node.remove());
    nodes.forEach(
      (node, at) =>
        whole.childNodes[at] === node || whole.insertBefore(node, whole.childNodes[at] ?? null),
    );
    show(unfinished, this.unfinished);
    if (this.isAtEnd) box.scrollTop = box.scrollHeight;
    else if (this.wantsTop)
      box.scrollTop = nodes[0]?.getBoundingClientRect().height - box.clientHeight / 2;
    this.wantsTop = false;
  }

  card() {
    const onscroll = ({ target: box }) =>
      (this.isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 24);
    const whole =
      fileAddress(this.id, "output.log") + (this.attempt ? `&attempt=${this.attempt}` : "");
    const tools = this.size > 0 && [
      h("span.dim", {}, bytes(this.size)),
      this.pieces[0]?.start > 0 &&
        h("button", { onclick: () => this.readEarlier() }, "Earlier lines"),
      toggle("Follow", this.isAtEnd, (on) => ((this.isAtEnd = on), redraw())),
      h("a", { href: whole, target: "_blank" }, "Whole log"),
    ];
    const absence = this.size == null ? "No log is on this machine." : "It has printed nothing.";
    const text = h("pre.log", {
      id: "log",
      tabindex: 0,
      onscroll,
      paint: (box) => this.paint(box),
    });
    return card(
      this.attempt ? `Log of attempt ${this.attempt}` : "Log",
      tools,
      this.size > 0 && !this.trouble ? text : nothing(this.trouble ?? absence),
    );
  }
}

const logPiece = ({ start, text }) => ({ start, node: h("span", {}, text) });

function fileAddress(id, path) {
  return `/api/runs/${encodeURIComponent(id)}/files/${path.split("/").map(encodeURIComponent).join("/")}?token=${token}`;
}
