// Asks every router the same question. One that is slow does not hold up the others.
import { Scope } from "./scope.js";

const WAIT_MS = 700;

export class Survey {
  // By router: `{ answer }`, `{ error }`, or neither before the first reply.
  reports = new Map();
  #asking = new Map();

  constructor(question) {
    this.question = question;
  }

  async refresh(routers, vhost) {
    this.reports = new Map(routers.map((name) => [name, this.reports.get(name) ?? {}]));
    for (const name of routers.filter((each) => !this.#asking.has(each))) {
      const asked = this.question(new Scope(name, vhost))
        .then((answer) => ({ answer }), (error) => ({ error }))
        .then((report) => {
          this.#asking.delete(name);
          if (this.reports.has(name)) this.reports.set(name, report);
        });
      this.#asking.set(name, asked);
    }
    const timeout = new Promise((resolve) => setTimeout(resolve, WAIT_MS));
    await Promise.race([Promise.all(this.#asking.values()), timeout]);
  }

  answers() {
    return [...this.reports].filter(([, { answer }]) => answer).map(([name, { answer }]) => [name, answer]);
  }
}
