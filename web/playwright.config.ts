// Drives the built site in the system's browsers, so that none has to be downloaded.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { defineConfig } from "@playwright/test";

/** The browser that this variable names, or the first of these on PATH. */
function browser(variable: string, names: string[]): string | undefined {
  const folders = (process.env.PATH ?? "").split(delimiter);
  const candidates = names.flatMap((name) => folders.map((folder) => join(folder, name)));
  return process.env[variable] || candidates.find(existsSync);
}

const chromium = {
  launchOptions: {
    executablePath: browser("CHROMIUM", ["chromium", "chromium-browser", "google-chrome"]),
    args: [
      "--disable-gpu",
      "--disable-quic",
      "--no-first-run",
      "--disable-background-networking",
      "--disable-component-update",
      "--disable-sync",
    ],
  },
};

// This channel drives an ordinary Firefox, through WebDriver BiDi.
const firefox = {
  browserName: "firefox",
  channel: "moz-firefox",
  launchOptions: { executablePath: browser("FIREFOX", ["firefox-esr", "firefox"]) },
} as const;

export default defineConfig({
  globalSetup: "./tests/support/host.ts",
  fullyParallel: true,
  forbidOnly: true,
  workers: 2,
  reporter: "list",
  // These only bound a failure: a passing test never waits for them.
  timeout: 120_000,
  expect: { timeout: 30_000 },
  use: { viewport: { width: 1440, height: 900 }, actionTimeout: 30_000 },
  projects: [
    { name: "tests", testDir: "tests", use: chromium },
    { name: "firefox", testDir: "tests", grep: /@firefox/, use: firefox },
    { name: "bench", testDir: "bench", use: chromium },
  ],
});
