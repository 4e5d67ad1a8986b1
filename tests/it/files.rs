//! Files as people save them give the cells of a clean file, or a message that names the line and cause.

use std::fs;
use std::io::{self, Cursor, Read, Write};

use flate2::write::GzEncoder;
use futures_util::TryStreamExt;
use job_processor::domain::Columns;
use job_processor::files::{Dialect, Reader};
use rand::prelude::*;

use crate::check::HEADER;
use crate::load::{job_id, load};
use crate::properties::soup;
use crate::support::process::finish;
use crate::support::support_tool::OPERATOR;
use crate::support::world::World;

const WITH_HEADER: Dialect = Dialect {
    separator: None,
    has_header: true,
    encoding: None,
};

/// Each row's line and cells.
async fn read(
    bytes: impl AsRef<[u8]>,
    dialect: Dialect,
) -> Result<Vec<(u64, Vec<String>)>, String> {
    read_from(Cursor::new(bytes.as_ref().to_vec()), dialect).await
}

async fn read_from(
    source: impl Read + Send + 'static,
    dialect: Dialect,
) -> Result<Vec<(u64, Vec<String>)>, String> {
    let reader = Reader::new(source, Columns::new(["id", "Name", "note"]), &dialect);
    let blocks = reader.map_err(|error| error.to_string())?.map(|block| {
        let mut rows = Vec::new();
        block
            .for_each(|row| rows.push((row.line, row.cells().map(String::from).collect())))
            .map(|()| rows)
    });
    blocks.try_concat().await.map_err(|error| error.to_string())
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[tokio::test]
async fn harmless_differences_change_no_cell() {
    let clean = "id,Name,note\n1,Siân, 5'10\" \n2,Jo,\n";
    let latin = Dialect {
        encoding: Some(encoding_rs::WINDOWS_1252),
        ..WITH_HEADER
    };
    let headless = Dialect {
        has_header: false,
        ..WITH_HEADER
    };
    let variants: Vec<(Vec<u8>, Dialect, [u64; 2])> = vec![
        (clean.into(), WITH_HEADER, [2, 3]),
        (format!("\u{feff}{clean}").into(), WITH_HEADER, [2, 3]),
        (format!("\u{feff}{clean}").into(), latin, [2, 3]),
        (
            utf16(&format!(
                "\u{feff}{}",
                clean.replace(',', "\t").replace('\n', "\r\n")
            )),
            WITH_HEADER,
            [2, 3],
        ),
        (
            encoding_rs::WINDOWS_1252.encode(clean).0.into(),
            latin,
            [2, 3],
        ),
        (clean.replace('\n', "\r").into(), WITH_HEADER, [2, 3]),
        (
            clean.trim_end().replace(',', ";").into(),
            WITH_HEADER,
            [2, 3],
        ),
        (
            format!("sep=|\n{}", clean.replace(',', "|")).into(),
            WITH_HEADER,
            [3, 4],
        ),
        (
            clean.replace(',', ":").into(),
            Dialect {
                separator: Some(b':'),
                ..WITH_HEADER
            },
            [2, 3],
        ),
        (
            clean.replace('\n', "\n\n,,\n  \n").into(),
            WITH_HEADER,
            [5, 9],
        ),
        (clean.replace('\n', ",,\n").into(), WITH_HEADER, [2, 3]),
        (
            format!("Wave 1, \"final,,\nid,made today,\n\n{clean}").into(),
            WITH_HEADER,
            [5, 6],
        ),
        (
            " NOTE ,\"name\",Id\n\" 5'10\"\" \",Siân,1\n\"\",Jo,2".into(),
            WITH_HEADER,
            [2, 3],
        ),
        ("1;Siân; 5'10\" \n2;Jo;".into(), headless, [1, 2]),
        (clean.into(), headless, [2, 3]),
        (format!("{clean}\x1a").into(), WITH_HEADER, [2, 3]),
        (format!("{clean}\x1a\r\n").into(), WITH_HEADER, [2, 3]),
        (format!("{}\"\"\x1a", clean.trim_end()).into(), WITH_HEADER, [2, 3]),
        (clean.replace("\n2", "\n\u{feff}\"2\"").into(), WITH_HEADER, [2, 3]),
        (clean.replace("\n2", "\n\x1a\u{feff}2").into(), WITH_HEADER, [2, 3]),
        (
            "\"id\", \"Name\", \"note\"\n \"1\",  \"Siân\", \" 5'10\"\" \"\n\"\", \"\", \"\"\n2,Jo, \"\"".into(),
            WITH_HEADER,
            [2, 4],
        ),
        (gzip(clean), WITH_HEADER, [2, 3]),
        (gzip(utf16(&format!("\u{feff}{clean}"))), WITH_HEADER, [2, 3]),
        ([gzip(&clean[..20]), gzip(&clean[20..])].concat(), WITH_HEADER, [2, 3]),
    ];
    for (bytes, dialect, lines) in variants {
        let expected = lines.into_iter().zip(
            [["1", "Siân", " 5'10\" "], ["2", "Jo", ""]].map(|row| row.map(String::from).to_vec()),
        );
        assert_eq!(
            read(&bytes, dialect).await,
            Ok(expected.collect()),
            "{}",
            bytes.escape_ascii()
        );
    }
}

#[tokio::test]
async fn an_unusable_file_gets_its_line_and_cause() {
    let after_header = |rest: &[u8]| [b"id,Name,note\r\n1,\"two\r\nlines\",\r\n", rest].concat();
    for (bytes, message) in [
        (b"".to_vec(), "the file is empty"),
        (
            b"id,Name\n".into(),
            "line 1: the header does not fit: missing column 'note'",
        ),
        (
            b"\nid,Name,note,age\n".into(),
            "line 2: the header does not fit: unknown column 'age'",
        ),
        (
            b"id,Name,note,ID\n".into(),
            "line 1: the header does not fit: repeated column 'id'",
        ),
        (
            b"1,Jo,x\n".into(),
            "line 1: no header with the columns 'id', 'Name', 'note' was found",
        ),
        (
            b"1,Jo,x\nid,Name,note\n".into(),
            "line 1: this looks like a data row, but the header is below it",
        ),
        (
            b"id,Name,note,\n1,Jo,x,y\n".into(),
            "line 2: cell 4 has a value, but its column has no name",
        ),
        (
            after_header(b"2,Jo\n"),
            "line 4: the row has 2 cells, not 3",
        ),
        (
            after_header(b"2,Jo,a,\n3,\"Al"),
            "line 4: the row has 4 cells, not 3",
        ),
        (
            after_header(b"2,\"Jo,x\n3,Al,y\n"),
            "line 4: a quote is unclosed",
        ),
        (
            after_header(b"2,\"Jo,x\n3,\"Al\",y\n"),
            "line 4: a quote is unclosed, or text follows its end",
        ),
        (after_header(b"2,\"J\no\0\",x\n"), "line 5: a NUL byte"),
        (
            after_header(b"2,Si\xe2n,x\n"),
            "line 4: bytes that are not UTF-8",
        ),
        (
            b"a-b-c-d-e,x,\nid,Name,note\n".into(),
            "line 1: this looks like a data row",
        ),
        (
            b"7,NAME,SECRET\n".into(),
            "line 1: no header with the columns",
        ),
        (
            b"id,Name,note,Error row,Error line,Error reasons\n1,Jo,x\n2,Al,7,8,No\n".into(),
            "line 3: the row has 5 cells, not 6",
        ),
        (
            after_header(b"note,ID,Name\n"),
            "line 4: the header is repeated",
        ),
        (
            after_header(&vec![b'x'; 10_000_001]),
            "line 4: the row is longer than the limit",
        ),
        (
            utf16("id,Name,note\n"),
            "line 1: a NUL byte; if the file is UTF-16",
        ),
        (
            [utf16("\u{feff}id,Name,note\n1,2,"), vec![0x00, 0xd8]].concat(),
            "line 2: bytes that are not UTF-16LE",
        ),
        (b"id,Name,note\n,,\n".into(), "the file has no data rows"),
        (
            after_header("\u{feff}id,Name,note\n".as_bytes()),
            "line 4: the header is repeated",
        ),
        (
            b"id\tName\tnote\n1\tAl\t\"Big\n2\tBo\t5\"\n".into(),
            "line 2: a cell begins with a quote that swallows the rows up to line 3",
        ),
        (
            b"id|Name|note\n\"1\n\"|\"Big|x\n2|Bo|y\n3|Cy|5\"\n".into(),
            "line 3: a cell begins with a quote that swallows the rows up to line 5",
        ),
        (
            b"Refusals\ncaseId;refusalType\n".into(),
            "line 2: this is the header of another type of job; pass --type BULK_REFUSAL",
        ),
        (
            format!("id,Name,note{}\n", ",".repeat(16_382)).into(),
            "line 1: the header has more than the limit of 16384 columns",
        ),
        (b"PK\x03\x04 and so on".into(), "line 1: this is a workbook"),
    ] {
        let error = read(&bytes, WITH_HEADER).await.unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[tokio::test]
async fn whatever_a_csv_writer_writes_is_read_back_on_the_right_lines() {
    let mut random = StdRng::seed_from_u64(7);
    for (separator, ending) in [
        (b',', csv::Terminator::CRLF),
        (b';', csv::Terminator::Any(b'\r')),
        (b'\t', csv::Terminator::Any(b'\n')),
    ] {
        let mut writer = csv::WriterBuilder::new()
            .delimiter(separator)
            .terminator(ending)
            .from_writer(Vec::new());
        writer.write_record(["id", "Name", "note"]).unwrap();
        let (mut expected, mut line) = (Vec::new(), 2);
        // Enough to cross several reads and blocks.
        for _ in 0..20_000 {
            let mut cell = || {
                soup(
                    &mut random,
                    &[
                        "\u{feff}", "word", "é", "\"", ",", ";", "\t", "\r\n", "\n", "\r.", " ",
                    ],
                    8,
                )
            };
            let row = vec![format!("x{}", cell()), cell(), cell()];
            let looks_like_rows =
                |cell: &String| cell.contains(['\r', '\n']) && cell.matches('\t').count() >= 2;
            if separator == b'\t' && row.iter().any(looks_like_rows) {
                continue;
            }
            writer.write_record(&row).unwrap();
            let breaks = row
                .iter()
                .map(|cell| cell.replace("\r\n", "\n").matches(['\r', '\n']).count() as u64)
                .sum::<u64>();
            expected.push((line, row));
            line += 1 + breaks;
        }
        assert!(read(writer.into_inner().unwrap(), WITH_HEADER).await == Ok(expected));
    }
}

#[tokio::test]
async fn any_bytes_give_rows_of_the_right_width_or_a_line_number() {
    let mut random = StdRng::seed_from_u64(8);
    for _ in 0..1_500 {
        let text = format!(
            "id,Name,note\n1,2,3\n{}",
            soup(
                &mut random,
                &[
                    "a,b,c\n", "a", ",", "\"", "\"\"", "\n", "\r", "é", "\0", " ", "\x1a",
                    "\u{feff}"
                ],
                10
            )
        );
        match read(&text, WITH_HEADER).await {
            Ok(rows) => {
                assert!(
                    rows.iter().all(|(_, cells)| cells.len() == 3) && rows.is_sorted(),
                    "{text:?}"
                )
            }
            Err(error) => assert!(error.starts_with("line "), "{text:?}: {error}"),
        }
    }
}

#[tokio::test]
async fn spaces_before_opening_quotes_change_no_cell() {
    let mut random = StdRng::seed_from_u64(10);
    let (mut text, mut expected) = (String::from("id,Name,note\n"), Vec::new());
    for _ in 0..20_000 {
        let mut cell = || soup(&mut random, &["é", "\"", ",", " ", "\n", "\x1a"], 6);
        let row = vec![cell(), cell() + "x", cell()];
        let padded =
            |cell: &String| soup(&mut random, &[" "], 2) + "\"" + &cell.replace('"', "\"\"") + "\"";
        text += &(Vec::from_iter(row.iter().map(padded)).join(",") + "\n");
        expected.push(row);
    }
    let rows = read(text, WITH_HEADER).await.unwrap();
    assert!(rows.into_iter().map(|(_, cells)| cells).eq(expected));
}

#[tokio::test]
async fn an_end_mark_is_dropped_wherever_a_read_ends() {
    for length in (256 << 10) - 22..(256 << 10) - 16 {
        let note = "x".repeat(length);
        let rows = read(format!("id,Name,note\n1,2,\"{note}\"\x1a"), WITH_HEADER).await;
        assert!(
            rows == Ok(vec![(2, vec!["1".into(), "2".into(), note])]),
            "{length}"
        );
    }
}

#[tokio::test]
async fn gzip_that_is_cut_short_is_refused() {
    let whole = gzip("id,Name,note\n1,Jo,x\n2,Al,y\n");
    for length in 2..whole.len() {
        let error = read(&whole[..length], WITH_HEADER).await.unwrap_err();
        assert!(
            error.starts_with("the gzip data is damaged or cut short"),
            "{length}: {error}"
        );
    }
}

#[tokio::test]
async fn a_panic_while_reading_is_not_the_end_of_the_file() {
    struct Panics;
    impl Read for Panics {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("SECRET")
        }
    }
    let start = format!("id,Name,note\n{}", "1,Jo,x\n".repeat(100_000));
    let outcome = read_from(Cursor::new(start).chain(Panics), WITH_HEADER).await;
    assert_eq!(
        outcome.map(|rows| rows.len()),
        Err("reading was cut short by a fault in this program".into())
    );
}

#[tokio::test]
async fn as_many_columns_as_the_limit_are_matched_whatever_their_spaces() {
    let open = |count: usize| {
        let names = Vec::from_iter((0..count).map(|n| format!("home town {n}")));
        let header = Vec::from_iter(names.iter().rev().map(|name| name.replace(' ', "\u{a0}")));
        let row = Vec::from_iter((0..count).rev().map(|n| n.to_string()));
        let text = format!("{}\n{}\n", header.join(","), row.join(","));
        Reader::new(
            Cursor::new(text),
            Columns::new(names.iter().map(String::as_str)),
            &WITH_HEADER,
        )
    };
    let rows = open(16_384).unwrap().map(|block| {
        let row = block.rows().next().unwrap()?;
        Ok(Vec::from_iter(
            row.cells().map(|cell| cell.parse::<usize>().unwrap()),
        ))
    });
    assert!(rows.try_concat().await.unwrap().into_iter().eq(0..16_384));
    assert_eq!(
        open(16_385).err().unwrap().to_string(),
        "the rules have more than the limit of 16384 columns"
    );
}

#[tokio::test]
async fn gzip_on_standard_input_is_loaded_once() {
    let (world, content) = (World::new().await, format!("{HEADER}1,Bala,,07700900123\n"));
    world.write("in.gz", gzip(&content));
    world.write("-", "not this file");
    let exercise = world.exercise.to_string();
    let mut command = world.command(&[
        "load",
        "-",
        "--user",
        OPERATOR,
        "--collection-exercise",
        &exercise,
    ]);
    command.stdin(fs::File::open(world.folder.path().join("in.gz")).unwrap());
    finish(&mut command).await.exits(0);

    load(&world, &content, &[]).await.exits(2).says("--again");
    assert_eq!(
        world
            .tool
            .count("job_row where row_data->>'town' = 'Bala'")
            .await,
        1
    );
}

#[tokio::test]
async fn a_jobs_errors_overwrite_a_file_only_by_force() {
    let world = World::new().await;
    let job = job_id(&load(&world, &format!("{HEADER}1,Bala,,\n"), &[]).await).to_string();
    let content = || fs::read_to_string(world.folder.path().join("out.csv")).unwrap();
    world.write("out.csv", "corrections");
    let mut command = world.command(&["jobs", "errors", &job, "--output", "out.csv"]);

    finish(&mut command).await.exits(2).says("--force");
    assert_eq!(content(), "corrections");
    finish(command.arg("--force")).await.exits(0);
    assert!(content().contains("Error reasons"));
}
