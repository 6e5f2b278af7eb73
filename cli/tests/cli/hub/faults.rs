//! A Hub, or a proxy before it, that misbehaves.

use std::time::Duration;

use super::server::{Answer, COMMIT, Ending};
use super::{QUANTIZE, blob, convert, with_hub};
use crate::support::SHARDS;

#[test]
fn a_damaged_file_is_refused_and_is_not_cached() {
    type Damage = fn(&mut Vec<u8>);
    let damages: [Damage; 3] = [
        |body| *body.last_mut().unwrap() ^= 1,
        |body| body.truncate(3),
        |body| *body = b"<html>Please log in to the proxy.</html>".to_vec(),
    ];
    for name in ["tokenizer.json", SHARDS[1]] {
        let (folder, hub) = with_hub();
        for damage in damages {
            hub.set_fault(move |request, answer| {
                if request.is_for(name) && request.range.is_none() {
                    damage(&mut answer.body);
                }
            });
            folder.refuses(1, QUANTIZE, &format!("file {name}: it arrived damaged"));
            assert!(!folder.path(&blob(&folder, name)).exists());
        }
        hub.mend();
        convert(&folder);
    }
}

#[test]
fn a_header_that_came_damaged_is_not_converted_by() {
    let (folder, hub) = with_hub();
    hub.set_fault(|request, answer| {
        let name = answer.body.windows(6).position(|text| text == b"o_proj");
        if let Some(at) = name.filter(|_| request.range.is_some()) {
            // As valid as before, and with the same names, but another shape.
            let shape =
                at + answer.body[at..].windows(6).position(|text| text == b"[4,64]").unwrap();
            answer.body[shape..shape + 6].copy_from_slice(b"[8,32]");
        }
    });
    folder.refuses(1, QUANTIZE, &format!("file {}: its header arrived damaged", SHARDS[1]));
    convert(&folder);
}

#[test]
fn every_request_is_tried_again_while_the_server_is_busy() {
    let (folder, hub) = with_hub();
    let mut tries = std::collections::HashMap::<_, usize>::new();
    hub.set_fault(move |request, answer| {
        let tries = tries.entry((request.path.clone(), request.range)).or_default();
        *tries += 1;
        if let Some(&status) = [408, 429, 500, 503].get(*tries - 1).filter(|_| answer.status < 300)
        {
            *answer = Answer::new(status, "").with("Retry-After", 0);
        }
    });
    convert(&folder);
}

#[test]
fn waits_grow_or_are_what_the_server_asks_for() {
    let (folder, hub) = with_hub();
    let mut refusals = vec![
        Answer::new(429, "").with("RateLimit", r#""api";r=0;t=3"#),
        Answer::new(503, "").with("Retry-After", 3),
        Answer::new(502, ""),
        Answer::new(502, ""),
    ];
    hub.set_fault(move |_, answer| {
        refusals.pop().into_iter().for_each(|refusal| *answer = refusal)
    });
    convert(&folder);
    for (pair, least) in hub.take_requests().windows(2).zip([500, 1000, 3000, 3000]) {
        assert!(pair[1].time - pair[0].time >= Duration::from_millis(least));
    }
}

#[test]
fn retries_come_to_an_end() {
    let (folder, hub) = with_hub();
    let refuse_until = |time: &'static str| {
        hub.set_fault(move |_, answer| *answer = Answer::new(503, "").with("Retry-After", time));
    };
    refuse_until("Sun, 06 Nov 1994 08:49:37 GMT");
    folder.refuses(1, QUANTIZE, "says 503 Service Unavailable");
    assert_eq!(hub.take_requests().len(), 6);
    refuse_until("86400");
    folder.refuses(1, QUANTIZE, "try again in 86400 s");
}

#[test]
fn a_download_goes_on_from_where_it_broke_off() {
    let (folder, hub) = with_hub();
    hub.set_fault(|request, answer| {
        if request.is_for(SHARDS[0]) {
            answer.ending = Ending::BreaksAt(700);
        }
    });
    convert(&folder);
    let size = folder.bytes(&format!("model/{}", SHARDS[0])).len();
    let requests = hub.take_requests().into_iter().filter(|request| request.is_for(SHARDS[0]));
    let ranges = requests.filter_map(|request| request.range).filter(|&(_, last)| last == size - 1);
    let starts: Vec<_> = ranges.map(|(first, _)| first).collect();
    assert_eq!(starts, (700..size).step_by(700).collect::<Vec<_>>());
    assert!(starts.len() > 6, "more breaks than there are retries");
}

#[test]
fn the_next_run_goes_on_from_where_this_one_stopped() {
    for (ignores_ranges, is_damaged) in [(false, false), (true, false), (false, true)] {
        let (folder, hub) = with_hub();
        hub.set_fault(|request, answer| match request.range {
            None if request.is_for(SHARDS[0]) => answer.ending = Ending::BreaksAt(1000),
            Some((1000, _)) => *answer = Answer::new(400, ""),
            _ => {}
        });
        folder.refuses(1, QUANTIZE, "says 400");
        let start = blob(&folder, SHARDS[0]) + ".incomplete";
        assert_eq!(folder.bytes(&start).len(), 1000);
        if is_damaged {
            folder.write(&start, [0; 1000]);
        }
        hub.mend();
        hub.take_requests();
        hub.state().ignores_ranges = ignores_ranges;
        convert(&folder);
        let from_the_start =
            hub.take_requests().iter().any(|to| to.is_download() && to.is_for(SHARDS[0]));
        assert_eq!(from_the_start, is_damaged);
        assert!(!folder.path(&start).exists());
    }
}

#[test]
fn a_stall_at_any_stage_is_given_up() {
    let stages = [
        "/revision/main",
        "&expand=false",
        "/config.json",
        "/cdn/model-00001-of-00002.safetensors",
    ];
    std::thread::scope(|scope| {
        for (stage, is_in_body) in
            stages.into_iter().flat_map(|stage| [(stage, false), (stage, true)])
        {
            scope.spawn(move || {
                let (mut folder, hub) = with_hub();
                folder.environment.push(("HF_HUB_DOWNLOAD_TIMEOUT", "1".into()));
                hub.set_fault(move |request, answer| {
                    if request.path.ends_with(stage) {
                        answer.ending =
                            if is_in_body { Ending::StallsAt(0) } else { Ending::Silent };
                    }
                });
                folder.refuses(1, QUANTIZE, "nothing came for 1 s");
            });
        }
    });
}

#[test]
fn a_gated_model_s_explanation_is_shown() {
    let (folder, hub) = with_hub();
    hub.set_fault(|request, answer| {
        if request.path.contains("/resolve/") {
            *answer = Answer::new(403, "")
                .with("X-Error-Code", "GatedRepo")
                .with("X-Error-Message", "Your request is awaiting a review.");
        }
    });
    folder.refuses(1, QUANTIZE, "the model is gated");
    folder.refuses(1, QUANTIZE, "It explains: Your request is awaiting a review.");
}

#[test]
fn a_listing_that_is_malformed_or_endless_is_refused() {
    let (folder, hub) = with_hub();
    let refuses_listing = |words: &str, answer_to: fn(usize) -> Answer| {
        let mut pages = 0..;
        hub.set_fault(move |request, answer| {
            if request.path.contains("/tree/") {
                *answer = answer_to(pages.next().unwrap());
            }
        });
        folder.refuses(1, QUANTIZE, words);
    };
    fn with_file(path: &str, hash: &str) -> Answer {
        Answer::new(
            200,
            format!(r#"[{{"type": "file", "path": "{path}", "size": 1, "oid": "{hash}"}}]"#),
        )
    }
    fn linking_to(page: usize) -> Answer {
        Answer::new(200, "[]").with("Link", format!("</?cursor={page}>; rel=\"next\""))
    }
    refuses_listing("its file `../up` is outside its folder", |_| with_file("../up", COMMIT));
    refuses_listing("has no hash for the file `a`", |_| with_file("a", "../up"));
    refuses_listing("more than 128 deep", |_| with_file(&["a"; 129].join("/"), COMMIT));
    refuses_listing("does not answer as the Hub does", |_| Answer::new(200, "<html>"));
    refuses_listing("does not answer as the Hub does", |_| Answer::new(200, "[".repeat(100_000)));
    refuses_listing("the limit of 64 MB", |_| Answer::new(200, vec![b' '; 64_000_001]));
    refuses_listing("go round in a circle", |page| linking_to(page % 2));
    refuses_listing("more than 1000 pages", linking_to);
}
