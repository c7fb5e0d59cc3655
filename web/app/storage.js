// What this browser keeps across reloads: small values in `localStorage`, and files in IndexedDB.

/** Values that the browser refused to store. They last as long as the page. @type {Map<string, unknown>} */
const unsaved = new Map();

/** @param {string} key @returns {any} The value, or `undefined` if there is none. */
export function readStored(key) {
  if (unsaved.has(key)) return unsaved.get(key);
  try {
    return JSON.parse(localStorage.getItem(key) ?? "null") ?? undefined;
  } catch {
    return undefined;
  }
}

/** @param {string} key @param {unknown} value `undefined` removes the key. */
export function writeStored(key, value) {
  unsaved.delete(key);
  try {
    if (value === undefined) localStorage.removeItem(key);
    else localStorage.setItem(key, JSON.stringify(value));
  } catch {
    unsaved.set(key, value);
  }
}

/** @param {string} key */
export const removeStored = (key) => writeStored(key, undefined);

/** Lists the keys that start with `prefix`. @param {string} prefix */
export function storedKeys(prefix) {
  return [...Object.keys(localStorage), ...unsaved.keys()].filter((key) => key.startsWith(prefix));
}

/** @type {Promise<IDBDatabase> | undefined} */
let database;

/**
 * Runs one request on the store of files, which are too large for `localStorage`.
 * @param {(files: IDBObjectStore) => IDBRequest} makeRequest @returns {Promise<any>} Its result, once it is committed.
 */
export async function withFileStore(makeRequest) {
  database ??= new Promise((resolve, reject) => {
    const request = indexedDB.open("greenroom");
    request.onupgradeneeded = () => request.result.createObjectStore("files");
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
  const transaction = (await database).transaction("files", "readwrite");
  const request = makeRequest(transaction.objectStore("files"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}
